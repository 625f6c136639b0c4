"""condor_q -analyze: HTCondor's count of the slots that match, and then minipool's `why`."""

from collections.abc import Iterable, Iterator
from itertools import islice

from minipool.client.explanation import explanation
from minipool.client.jobs import Ad, id_text
from minipool.client.listing import printable
from minipool.client.pool import Pool
from minipool.languages.classad import ClassAd, Expr, format_ad, is_true, nodes, parse
from minipool.protocol.codes import STATUS_NAMES, SUBMIT_SIDE_UNIVERSES, Status

MAX_JOBS_ANALYZED = 100


def analyze(pool: Pool, ads: Iterable[Ad], detailed: bool) -> None:
    slots = [ClassAd(ad) for ad in pool.status()]
    for ad in _first(ads):
        job, lines = ClassAd(ad), []
        if ad["JobStatus"] == Status.IDLE and ad["JobUniverse"] not in SUBMIT_SIDE_UNIVERSES:
            lines = [*(_conditions(job, slots) if detailed else ()), *_summary(job, slots)]
        why = explanation(pool.why(id_text(ad)))
        print(printable("\n".join([*lines, "", why])))


def summarize(pool: Pool, ads: Iterable[Ad]) -> None:
    """A line for each job: the slots that it accepts, those that refuse it, and the rest."""
    slots = [ClassAd(ad) for ad in pool.status()]
    print(f"Analyzing matches for {len(slots)} slots")
    print("JobId        Status     Matches  Rejects  Willing")
    for ad in _first(ads):
        line = f"{id_text(ad):12} {STATUS_NAMES[ad['JobStatus']]:9}"
        if ad["JobUniverse"] not in SUBMIT_SIDE_UNIVERSES:
            wanted, willing = _matches(ClassAd(ad), slots)
            line += f" {len(wanted):8} {len(wanted) - len(willing):8} {len(willing):8}"
        print(line.rstrip())


def _first(ads: Iterable[Ad]) -> Iterator[Ad]:
    """As many as are analyzed. After the last, it says if there are more."""
    yield from islice(ads := iter(ads), MAX_JOBS_ANALYZED)
    if next(ads, None):
        print(f"\nOnly the first {MAX_JOBS_ANALYZED} jobs were analyzed. Name others by their ids.")


def _conditions(job: ClassAd, slots: list[ClassAd]) -> Iterator[str]:
    name = f"{job['ClusterId']}.{job['ProcId']:03}"
    requirements = job.expr("Requirements") or parse("true")
    read = job.dependencies(["Requirements"]).own - {"requirements"}
    defined = format_ad({key: job[key] for key in sorted(job) if key.lower() in read})
    yield f"The Requirements expression for job {name} is\n\n    {requirements}\n"
    yield f"Job {name} defines the following attributes:\n"
    yield from (f"    {line}" for line in defined.splitlines())
    yield f"\nThe Requirements expression for job {name} reduces to these conditions:\n"
    yield "        Slots\nStep   Matched  Condition\n----- --------- ---------"
    for step, clause in enumerate(map(Expr, nodes.conjuncts(requirements.tree))):
        matched = sum(is_true(clause.evaluate(job, slot)) for slot in slots)
        yield f"{f'[{step}]':<5} {matched:9}  {clause}"
    yield ""


def _matches(job: ClassAd, slots: list[ClassAd]) -> tuple[list[ClassAd], list[ClassAd]]:
    wanted = [slot for slot in slots if job.boolean("Requirements", target=slot)]
    return wanted, [slot for slot in wanted if slot.boolean("Requirements", target=job)]


def _summary(job: ClassAd, slots: list[ClassAd]) -> Iterator[str]:
    wanted, willing = _matches(job, slots)
    machines = len({slot.get("Machine") for slot in slots})
    yield (
        f"\n{job['ClusterId']:03}.{job['ProcId']:03}:  Run analysis summary ignoring user "
        f"priority.  Of {len(slots)} slots on {machines} machines,"
    )
    yield f"{len(slots) - len(wanted):7} slots are rejected by your job's requirements"
    yield f"{len(wanted) - len(willing):7} slots reject your job because of their own requirements"
    yield f"{len(willing):7} slots match and are willing to run your job"
    if not wanted:
        yield "\nWARNING:  Be advised:\n   No machines matched the job's constraints"
