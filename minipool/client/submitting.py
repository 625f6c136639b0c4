"""Gets a cluster into the queue exactly once."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from minipool.client.plugins import require_plugins
from minipool.client.session import Session
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.protocol.ids import JobId
from minipool.protocol.job_ad.elsewhere import POOL_COMMAND, POOL_FOLDER
from minipool.protocol.plain import requests
from minipool.system.files import current_umask

if TYPE_CHECKING:
    from minipool.languages.config import Config
    from minipool.languages.submit.description import Description

Submittable: TypeAlias = "Mapping[str, object] | str | os.PathLike[str] | Description"
Item: TypeAlias = str | Mapping[str, object]

MAX_KINDS_TO_CHECK = 20
NUMBER_TRIES = 5


class Submitter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._config: tuple[int, Config] | None = None

    def builder(
        self, what: Submittable, count: int, itemdata: Iterable[Item] | None, cwd: str | None
    ) -> Callable[[int], Cluster]:
        from minipool.languages.submit import description as descriptions

        if isinstance(what, Mapping):
            description = descriptions.from_mapping(what, count, itemdata)
        elif count != 1 or itemdata is not None:
            raise MinipoolError(
                "A submit file has its own queue statement: give no count or items."
            )
        elif isinstance(what, descriptions.Description):
            description = what
        else:
            description = descriptions.read_file(what)
        folder, config = cwd or os.getcwd(), self.pool_config()
        return lambda number: description.build(
            number, cwd=folder, environ=os.environ, config=config
        )

    def submit(self, build: Callable[[int], Cluster], token: str | None) -> tuple[int, Cluster]:
        """Queues the cluster that `build` makes from its number, which its macros may use."""
        call, token = self._session.call, token or os.urandom(12).hex()
        for _ in range(NUMBER_TRIES):
            number = call(requests.NewCluster())
            try:
                cluster = build(number)
                if not cluster.count:
                    raise NothingToQueueError(cluster.warnings)
                cluster = self._for_the_pool(cluster)
            except MinipoolError:
                call(requests.AbandonCluster(cluster=number))
                raise
            answer = call(_request(number, cluster, token))
            if answer is not None:
                return answer["cluster"], cluster
        raise MinipoolError("The schedd kept restarting during the submit. Nothing was queued.")

    def reserve(self, count: int) -> range:
        """Cluster numbers for `submit_reserved` or `submit_many`."""
        first = self._session.call(requests.NewCluster(count=count))
        return range(first, first + count)

    def submit_reserved(self, number: int, cluster: Cluster) -> bool:
        """Queues a cluster. False if a restart of the schedd has lost it its number."""
        request = _request(number, self._for_the_pool(cluster), os.urandom(12).hex())
        return self._session.call(request) is not None

    def submit_many(self, batch: Iterable[tuple[int, Cluster, str]]) -> list[int | None]:
        """Queues each cluster under its number and token, all in one commit.

        Gives the number that each token has. None means "not queued": leave that one to `submit`.
        """
        submits = [
            _request(number, self._for_the_pool(cluster), token) for number, cluster, token in batch
        ]
        answers = self._session.call(requests.SubmitMany(submits=submits))
        return [answer["cluster"] if answer else None for answer in answers]

    def never_fits(self, number: int, cluster: Cluster) -> list[str]:
        """A warning for each kind of job in the cluster that no machine in the pool could run."""
        warnings = []
        for proc in _one_of_each_kind(cluster):
            request = requests.Why(job=JobId(number, proc), only_permanent=True)
            try:
                answer = self._session.call(request)
            except MinipoolError:
                break  # the jobs are queued; advice is not worth failing for
            if reasons := answer["reasons"]:
                lines = (f"\n  {r['message']} {r.get('fix') or ''}".rstrip() for r in reasons)
                lead = f"no machine in the pool can ever run job {answer['job']} as things stand"
                warnings.append(f"{lead}, so it will wait:{''.join(lines)}")
        return list(dict.fromkeys(warnings))

    def _for_the_pool(self, cluster: Cluster) -> Cluster:
        require_plugins(self._session, cluster)
        mark_pool_command(cluster)
        cluster.ad.setdefault("JobUmask", current_umask())
        if self._session.on_head:
            return cluster
        from minipool.client.spooled import send_inputs

        return send_inputs(self._session, cluster)

    def pool_config(self) -> "Config | None":
        from minipool.languages.config.snapshot import config_in_force

        home = self._session.home
        try:
            saved = home.config_snapshot().stat().st_mtime_ns
        except FileNotFoundError:
            return None
        if self._config is None or self._config[0] != saved:
            self._config = (saved, config_in_force(home, subsystem="SUBMIT"))
        return self._config[1]


class NothingToQueueError(MinipoolError):
    """The description is sound, but its queue statements come to no jobs."""

    def __init__(self, warnings: list[str]) -> None:
        super().__init__("\n".join(["There are no jobs to queue.", *warnings]))
        self.warnings = warnings


def mark_pool_command(cluster: Cluster) -> None:
    """Has each node use its own copy of the pool's Python or commands, with their packages."""
    folder, command = os.path.dirname(sys.executable), cluster.ad.get("Cmd")
    cluster.ad[POOL_FOLDER] = folder
    if not isinstance(command, str) or "TransferExecutable" in cluster.columns:
        return
    if os.path.dirname(os.path.normpath(command)) != folder:
        return
    name = os.path.basename(command)
    if name.startswith("python") and os.path.realpath(command) == os.path.realpath(sys.executable):
        name = "python3"
    elif sys.prefix == sys.base_prefix:
        return  # such a folder holds the rest of the system too
    cluster.ad.update({POOL_COMMAND: name, "TransferExecutable": False})


def _request(number: int, cluster: Cluster, token: str) -> "requests.Submit":
    return requests.Submit(
        cluster=number, token=token, count=cluster.count, ad=cluster.ad, columns=cluster.columns
    )


def _one_of_each_kind(cluster: Cluster) -> list[int]:
    columns: list[list[Any]] = [
        column for name, column in cluster.columns.items() if name.startswith(("Reque", "Requi"))
    ]
    kinds = {"": 0} if not columns else {}
    for proc, row in enumerate(zip(*columns, strict=True)):
        kinds.setdefault(repr(row), proc)
        if len(kinds) == MAX_KINDS_TO_CHECK:
            break
    return list(kinds.values())
