"""Places the outputs of a gang, where several folders may send files of one name.

A ledger in the spool says which node's file has each path. The lowest node keeps the name, and the
others' files are kept beside it. A copy that lay unchanged in its folder gives way to a new file.
"""

import contextlib
import fcntl
import json
import os
from typing import NamedTuple

from minipool.protocol.ids import RunId
from minipool.system.files import sync
from minipool.system.home import Home
from minipool.transfer import conflicts, spool
from minipool.transfer.files import discard
from minipool.transfer.names import beside
from minipool.transfer.wire import TransferError, Version


class _Output(NamedTuple):
    """One node's file at a path. The least of them keeps the path."""

    unchanged: bool
    node: int
    digest: int
    displaced: str = ""  # what to report of the file that had the path before

    def conflicts_with(self, other: "_Output") -> bool:
        """Whether both files must be kept."""
        return self.digest != other.digest and self.unchanged == other.unchanged


class GangPlacer(conflicts.Placer):
    def __init__(self, home: Home, run: RunId, nodes: int) -> None:
        """Opens the attempt's ledger, which needs the daemon's own rights."""
        super().__init__(conflicts.label_of(run, nodes))
        self._run, self._nodes = run, nodes
        directory = spool.make_ledger_directory(home, run.cluster, run.proc)
        self._ledger = open(f"{directory}/{run.attempt}-outputs", "a+b")  # noqa: SIM115
        self._ledger.seek(0)
        self._outputs: dict[str, _Output] = {}

    def put(self, new: conflicts.Arrival) -> None:
        fcntl.flock(self._ledger, fcntl.LOCK_EX)  # each local node's mover is a process of its own
        try:
            for line in self._ledger:
                with contextlib.suppress(ValueError):  # a line may be torn
                    path, *output = json.loads(line)
                    self._outputs[path] = _Output(*output)
            unchanged = new.unchanged or bool(new.sent and new.sent.digest == new.digest)
            self._settle(new, _Output(unchanged, self._run.node, new.digest))
        finally:
            fcntl.flock(self._ledger, fcntl.LOCK_UN)

    def reports(self) -> list[TransferError]:
        sync(self._ledger.fileno())
        return super().reports()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a write to a full spool has failed already
            self._ledger.close()

    def _settle(self, new: conflicts.Arrival, ours: _Output) -> None:
        folder, name = os.path.split(new.path)
        key = os.path.join(os.path.realpath(folder), name)
        theirs = self._outputs.get(key)
        if theirs is None:
            self._record(key, ours)
            super().put(new)
        elif theirs.node == ours.node:  # a repeat, or two outputs of this node
            self._tell(new, theirs.displaced)
            super().put(new)
        elif ours < theirs:
            if ours.conflicts_with(theirs) and self._digest(new.path) == theirs.digest:
                ours = ours._replace(displaced=self._keep(new.path, new, theirs))
            self._record(key, ours)
            is_input = new.sent and new.sent.digest == theirs.digest
            super().put(new if is_input else new._replace(sent=Version(theirs.digest, 0)))
        else:
            if ours.conflicts_with(theirs):
                self._keep(new.draft, new, ours)
            discard(new.draft)

    def _record(self, path: str, output: _Output) -> None:
        self._ledger.write(b"\n" + json.dumps([path, *output]).encode())
        self._ledger.flush()
        self._outputs[path] = output

    def _keep(self, source: str, new: conflicts.Arrival, output: _Output) -> str:
        """Gives `source`, the file of that output, a name beside the path of `new`."""
        label = conflicts.label_of(self._run._replace(node=output.node), self._nodes)
        kept = conflicts.link_first_free(source, output.digest, beside(new.path, label))
        name = os.path.basename(kept)
        text = f"{new.path} differs between nodes, so node {output.node}'s is {name}"
        self._tell(new, text)
        return text

    def _tell(self, new: conflicts.Arrival, text: str) -> None:
        if text and new.replacing is conflicts.Replacing.NOTHING:
            self._conflicts[text] = None
        elif text:
            self._notes.append(text)
