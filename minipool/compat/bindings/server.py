"""Answers the calls that `link` sends with the Python client, until its standard input ends."""

import io
import json
import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.client.submitting import NothingToQueueError
from minipool.compat import listing, selection
from minipool.compat.queue import newer_than
from minipool.compat.selection import Selection, all_of, is_id, parse_id
from minipool.compat.settings import RELEASE
from minipool.compat.status import ads_of_kind
from minipool.errors import MinipoolError
from minipool.languages.classad import unparse_plain
from minipool.languages.classad.selection import selector
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.description import from_mapping, joined
from minipool.languages.submit.editing import attribute_edit
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.runtime.net.connection import KeyRefusedError, UnreachableError
from minipool.system.files import current_umask, os_message
from minipool.system.home import NoPoolError

if TYPE_CHECKING:
    from minipool.protocol.requests import Verb

# For each of HTCondor's AdTypes and DaemonTypes, the word of condor_status.
_KINDS = {
    **{name: name.lower() for name in ("Any", "Startd", "Schedd", "Master", "Collector")},
    "Negotiator": "negotiator",
    "Slot": "startd",
    "Submitter": "submitters",
}
_LOCATION = ["MyType", "Name", "Machine", "MyAddress", *RELEASE]


class Batch(TypedDict):
    """The jobs of one `Submit`: as `queue` says, or else `count` for each of `items`."""

    commands: dict[str, str]
    queue: str
    count: int
    items: list[str | dict[str, str]] | None
    cwd: str
    environ: dict[str, str]


class LocateError(MinipoolError):
    """A program asks for a pool or a daemon that is not here."""


class Call:
    """One call. It connects anew, since the pool may have been replaced since the last."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    @cached_property
    def pool(self) -> Pool:
        return Pool.connect()

    def close(self) -> None:
        if "pool" in vars(self):
            self.pool.close()

    def find_schedd(self, name: str | None) -> None:
        if not self._is_schedd(name or "localhost"):
            raise LocateError(f"{name} is not the schedd of the pool in {self.pool.home.root}.")

    def _is_schedd(self, name: str) -> bool:
        return selection.names_schedd(name, self.pool.session.call(requests.Ping())["name"])

    def submit(self, batch: Batch) -> Ad:
        built = []

        def build(number: int) -> Cluster:
            built.append(self._build(number, [batch]))
            return built[-1]

        jobs = self.pool.submit_cluster(build, check_fit=True)
        self.warnings += jobs.warnings
        return _result(jobs.cluster, built[-1])

    def prepare(self, batch: Batch, number: int | None) -> Ad:
        """Checks a batch for `commit`, as part of a new cluster or of that with this number."""
        number = number or self.pool.submitter.reserve(1)[0]
        return _result(number, self._build(number, [batch]))

    def commit(self, clusters: list[tuple[int, list[Batch]]]) -> None:
        built = {number: self._build(number, batches) for number, batches in clusters}
        submitter, queued = self.pool.submitter, list[int]()
        try:
            for number, cluster in built.items():
                if not submitter.submit_reserved(number, cluster):
                    raise UnreachableError("The schedd restarted during the transaction.")
                queued.append(number)
                self.warnings += [*cluster.warnings, *submitter.never_fits(number, cluster)]
        except MinipoolError:
            self.pool.remove(queued, "its transaction failed")
            raise

    def _build(self, number: int, batches: list[Batch]) -> Cluster:
        parts = [
            from_mapping(batch["commands"], batch["count"], batch["items"], batch["queue"])
            for batch in batches
        ]
        first, config = batches[0], self.pool.submitter.pool_config()
        cluster = joined(parts).build(
            number, cwd=first["cwd"], environ=first["environ"], config=config
        )
        if not cluster.count:
            raise NothingToQueueError(cluster.warnings)
        return cluster

    def from_dag(self, file: str, options: dict[str, str], cwd: str) -> str:
        from minipool.compat.submit_dag import flags_for, submit_dag  # slow to load

        os.chdir(cwd)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
            submit_dag([*flags_for(options), "-no_submit", os.path.join(".", file)])
            self.warnings += said.getvalue().splitlines()
            return Path(f"{file}.condor.sub").read_text(encoding="utf-8")

    def query(
        self, constraint: str | None, names: list[str] | None, limit: int | None, only_mine: bool
    ) -> list[str]:
        conditions = [constraint] if constraint else []
        if only_mine:
            conditions.append(selection.owned_by(self.pool.session.call(requests.Ping())["user"]))
        return _texts(self.pool.iterate(None, all_of(conditions), names, limit=limit))

    def history(
        self, constraint: str | None, names: list[str] | None, limit: int | None, since: str | None
    ) -> list[str]:
        if since is None:
            return _texts(self.pool.history(None, constraint, names, limit=limit))
        ads = newer_than(self.pool, _selection(since), Selection(None, constraint), names)
        return _texts(islice(ads, limit))

    def act(self, verb: "Verb", jobs: str | list[str], reason: str) -> dict[str, int]:
        chosen, missing = self._in_queue(_selection(jobs))
        outcome = self.pool.act(verb, *chosen, reason)
        return {
            "TotalSuccess": outcome.changed,
            "TotalChangedAds": outcome.changed,
            "TotalBadStatus": outcome.unchanged,
            "TotalNotFound": missing,
            "TotalJobAds": outcome.changed + outcome.unchanged,
            **dict.fromkeys(("TotalError", "TotalAlreadyDone", "TotalPermissionDenied"), 0),
        }

    def edit(self, jobs: str | list[str], name: str, text: str) -> int:
        """How many jobs matched."""
        ids, constraint = self._in_queue(_selection(jobs))[0]
        outcome = self.pool.edit(ids, attribute_edit(name, text), constraint)
        if outcome.unchanged:
            self.warnings.append(f"{outcome.why_not}, so its {name} was not set.")
        return outcome.changed + outcome.unchanged

    def _in_queue(self, chosen: Selection) -> tuple[Selection, int]:
        """Leaves out and counts the ids that are not in the queue, which would stop the others."""
        if chosen.ids is None:
            return chosen, 0
        ads = self.pool.iterate(chosen.ids, None, ["ClusterId", "ProcId"])
        known = {JobId(ad["ClusterId"], proc) for ad in ads for proc in (ad["ProcId"], None)}
        ids = [job for job in chosen.ids if job in known]
        return Selection(ids, None), len(chosen.ids) - len(ids)

    def query_ads(
        self, hosts: list[str], kind: str, constraint: str | None, names: list[str] | None
    ) -> list[str]:
        ads = list(filter(selector(constraint), self._ads(hosts, kind)))
        return _texts(listing.among(ads)(names))

    def locate(self, hosts: list[str], kind: str, name: str | None) -> list[str]:
        ads = [
            ad
            for ad in self._ads(hosts, kind)
            if name is None or name.lower() in (ad["Name"].lower(), ad.get("Machine", "").lower())
        ]
        return _texts(listing.among(ads)(_LOCATION))

    def _ads(self, hosts: list[str], kind: str) -> list[Ad]:
        if hosts and not any(map(self._is_head, hosts)):
            where = f"the head of the pool in {self.pool.home.root}"
            raise LocateError(f"{hosts[0]} is not {where}. Set MINIPOOL_HOME to reach another.")
        if kind not in _KINDS:
            raise MinipoolError(f"minipool has no ads of the type {kind}.")
        return [RELEASE | ad for ad in ads_of_kind(self.pool, _KINDS[kind])]

    def _is_head(self, address: str) -> bool:
        name = address.strip("<>").partition("?")[0]
        name = name.rpartition(":")[0] if name.rpartition(":")[2].isdecimal() else name
        is_its_address = name.strip("[]") == self.pool.session.contact.host
        return is_its_address or self._is_schedd(name)


def _selection(jobs: str | list[str]) -> Selection:
    if isinstance(jobs, str) and not is_id(jobs):
        return Selection(None, jobs)
    return Selection([parse_id(job) for job in ([jobs] if isinstance(jobs, str) else jobs)], None)


def _result(number: int, cluster: Cluster) -> Ad:
    [ad] = _texts([cluster.ad | {"ClusterId": number}])
    return {"cluster": number, "count": cluster.count, "ad": ad}


def _texts(ads: Iterable[Ad]) -> list[str]:
    """Each ad in ClassAd syntax, for the wheel to parse."""
    return [
        f"[{'; '.join(f'{name!r} = {unparse_plain(value)}' for name, value in ad.items())}]"
        for ad in ads
    ]


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if request["environ"] != os.environ:
        os.environ.clear()
        os.environ.update(request["environ"])
    with suppress(OSError):
        os.chdir(request["cwd"])  # MINIPOOL_HOME may be relative
    os.umask(current_umask(os.getppid()))
    call = Call()
    try:
        value = getattr(call, request["call"])(**request["arguments"])
        return {"value": value, "warnings": call.warnings}
    except (NoPoolError, UnreachableError, KeyRefusedError) as error:
        return {"error": ["locate" if request["call"] == "find_schedd" else "io", str(error)]}
    except LocateError as error:
        return {"error": ["locate", str(error)]}
    except MinipoolError as error:
        return {"error": ["refused", str(error)]}
    except OSError as error:
        return {"error": ["refused", os_message(error)]}
    finally:
        call.close()


def main() -> None:
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w", closefd=False) as answers:
        for line in sys.stdin.buffer:
            print(json.dumps(answer(json.loads(line))), file=answers, flush=True)
