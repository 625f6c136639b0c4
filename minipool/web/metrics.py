"""The pool in Prometheus's text format. No label grows with the number of jobs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from minipool.client.pool import Pool
from minipool.web import pages, slots

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_EVENTS = ("submitted", "started", "evicted", "checkpointed", "held", "succeeded", "failed")
_OF_USERS = (
    ("user_usage", "Slot weight claimed now.", "WeightedResourcesUsed"),
    ("user_waiting_jobs", "Jobs that wait for a match.", "Waiting"),
    ("user_priority", "Effective priority. Lower is better.", "Priority"),
)


class _Snapshot(list[Metric]):
    """Figures that have been taken, in the form that `generate_latest` asks for."""

    def collect(self) -> Iterable[Metric]:
        return self


def exposition(pool: Pool | None) -> bytes:
    up = GaugeMetricFamily("minipool_up", "Whether the pool answers.", int(pool is not None))
    return generate_latest(_Snapshot([up, *(_measure(pool) if pool else ())]))


def _measure(pool: Pool) -> Iterator[Metric]:
    slot_part, account_part, census = pages.slots_of(pool), pages.accounts_of(pool), pool.census()
    summary, accounts = slot_part.result()[0], account_part.result()[0]
    answers = {"collector": summary is not None, "negotiator": accounts is not None}
    yield _gauge("daemon_up", "Whether the daemon answers.", "daemon", answers)
    yield _gauge("jobs", "Jobs in the queue. A gang is one.", "status", census["jobs"])
    yield GaugeMetricFamily("minipool_clusters", "Clusters in the queue.", census["clusters"])
    events = CounterMetricFamily(
        "minipool_job_events", "Events since the schedd started.", labels=["kind"]
    )
    for kind, count in (dict.fromkeys(_EVENTS, 0) | census["events"]).items():
        events.add_metric([kind], count)
    yield events
    yield from _of_slots(summary) if summary else ()
    for name, meaning, attribute in _OF_USERS:
        yield _gauge(name, meaning, "user", {ad["Name"]: ad[attribute] for ad in accounts or ()})


def _of_slots(summary: slots.SlotSummary) -> Iterator[Metric]:
    yield GaugeMetricFamily("minipool_machines", "Machines with slots.", len(summary.machines))
    none = dict.fromkeys(slots.STATES, 0)
    counts = Counter(slot["State"] for slot in summary.pool.slots)
    memory = {state: megabytes << 20 for state, megabytes in summary.pool.memory.items()}
    yield _gauge("slots", "Slots.", "state", none | counts)
    yield _gauge("cpus", "CPUs, by their slot's state.", "state", none | summary.pool.cpus)
    yield _gauge("gpus", "GPUs, by their slot's state.", "state", none | summary.pool.gpus)
    yield _gauge("memory_bytes", "Memory, by its slot's state.", "state", none | memory)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"minipool_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
