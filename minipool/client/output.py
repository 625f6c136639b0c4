"""Reads a job's output through the schedd, as it grows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.protocol.wire import MAX_READ_BYTES

if TYPE_CHECKING:
    from pathlib import Path

    from minipool.client.pool import Pool
    from minipool.protocol.replies import Output

Stream = Literal["stdout", "stderr", "log"]


class OutputChangedError(MinipoolError):
    """A job's file no longer holds what the job wrote."""

    def __init__(self, job: JobId, path: str) -> None:
        super().__init__(
            f"{path} has changed since job {job} wrote to it, so it is not shown as that job's. "
            "To keep each run's output, put $(Cluster) in the name, or set output_mode = append."
        )
        self.path = path


class Tail(NamedTuple):
    data: bytes
    skipped: int  # the bytes before `data`
    files: int  # how many the job has for this stream: none, one, or one for each node


def read_tail(pool: "Pool", job: JobId, stream: Stream, size: int, node: int) -> Tail:
    """A file's last bytes. Its end is found by bisection, since it may lie on two hosts."""

    def read(offset: int, limit: int) -> "Output":
        request = requests.ReadOutput(job=job, stream=stream, node=node, offset=offset, limit=limit)
        answer = pool.session.call(request)
        if answer.get("changed"):
            raise OutputChangedError(job, str(answer["path"]))
        return answer

    reached, beyond = 0, size
    while read(beyond, 1)["data"]:
        reached, beyond = beyond, beyond * 16
    while reached and beyond - reached > 1:
        middle = (reached + beyond) // 2
        reached, beyond = (middle, beyond) if read(middle, 1)["data"] else (reached, middle)
    start = beyond - size
    answer = read(start, size)
    data = answer["data"]
    while 0 < len(data) < size and (more := read(start + len(data), size - len(data))["data"]):
        data += more
    return Tail(data, start, answer["nodes"])


class OutputReader:
    """One stream of one job. A gang may have a file for each node.

    Readers that share `claimed` read each file once between them, as when several jobs, or a
    job's output and error, name the same one. It ends up holding the files' paths.
    """

    def __init__(self, pool: "Pool", job: JobId, stream: Stream, claimed: set[str]) -> None:
        self._pool, self._job, self._stream, self._claimed = pool, job, stream, claimed
        self._offsets: dict[int, int] = {}  # of the files that are this reader's, by node
        self._nodes = 1

    def read(self) -> Iterator[bytes]:
        """What has been written since the last call. Raises OutputChangedError at the end."""
        changed: list[str] = []
        try:
            yield from self._read_on_head(changed)
        except MinipoolError:
            if self._pool.session.on_head or not (ads := self._pool.ads(self._job, story=True)):
                raise
            from minipool.client.spooled import fetched_files, is_as_fetched

            if not (files := fetched_files(ads, self._stream)):
                raise
            for node, path in enumerate(files):
                if self._stream == "log" or is_as_fetched(ads[0], path):
                    yield from self._read_fetched(node, path)
                else:
                    changed.append(str(path))
        if changed:
            raise OutputChangedError(self._job, changed[0])

    def _read_fetched(self, node: int, path: "Path") -> Iterator[bytes]:
        """Reads this host's copy of a file, since the head drops what has been fetched."""
        if self._claim(node, str(path)):
            with path.open("rb") as file:
                file.seek(self._offsets[node])
                while data := file.read(MAX_READ_BYTES):
                    self._offsets[node] += len(data)
                    yield data

    def _claim(self, node: int, path: str | None) -> bool:
        if path is not None and path not in self._claimed:
            self._claimed.add(path)
            self._offsets.setdefault(node, 0)
        return node in self._offsets

    def _read_on_head(self, changed: list[str]) -> Iterator[bytes]:
        node = 0
        while node < self._nodes:
            offset = self._offsets.get(node, 0)
            request = requests.ReadOutput(
                job=self._job, stream=self._stream, node=node, offset=offset
            )
            answer = self._pool.session.call(request)
            self._nodes = answer["nodes"]
            if answer.get("changed"):
                changed.append(str(answer["path"]))
                node += 1
                continue
            data = answer["data"] if self._claim(node, answer["path"]) else b""
            if data:
                self._offsets[node] += len(data)
                yield data
            if len(data) < MAX_READ_BYTES and not (data and answer.get("more")):
                node += 1
