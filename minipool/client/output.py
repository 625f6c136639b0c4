"""Reads a job's output through the schedd, as it grows."""

from collections.abc import Iterator
from typing import Literal

from minipool.client.session import Session
from minipool.protocol.ids import JobId
from minipool.protocol.wire import MAX_READ_BYTES

Stream = Literal["stdout", "stderr", "log"]


class OutputReader:
    """One stream of one job. A gang may have a file for each node.

    Readers that share `claimed` read each file once between them, as when several jobs, or a
    job's output and error, name the same one. It ends up holding the files' paths.
    """

    def __init__(self, session: Session, job: JobId, stream: Stream, claimed: set[str]) -> None:
        self._session, self._job, self._stream, self._claimed = session, job, stream, claimed
        self._offsets: dict[int, int] = {}  # of the files that are this reader's, by node
        self._nodes = 1

    def read(self) -> Iterator[bytes]:
        """What has been written since the last call."""
        node = 0
        while node < self._nodes:
            where = {"stream": self._stream, "node": node, "offset": self._offsets.get(node, 0)}
            answer = self._session.call("ReadOutput", job=self._job, **where)
            self._nodes, path = answer["nodes"], answer["path"]
            if path is not None and path not in self._claimed:
                self._claimed.add(path)
                self._offsets[node] = 0
            data = answer["data"] if node in self._offsets else b""
            if data:
                self._offsets[node] += len(data)
                yield data
            if len(data) < MAX_READ_BYTES:
                node += 1
