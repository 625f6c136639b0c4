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
from minipool.transfer import spool
from minipool.transfer.conflicts import Arrival, Placer, Replacing, beside, label_of, link_if_free
from minipool.transfer.files import digest_of
from minipool.transfer.wire import TransferError, Version


class _Claim(NamedTuple):
    unchanged: bool
    node: int
    digest: int
    displaced: str = ""  # what to report of the file that had the path before


class GangPlacer(Placer):
    def __init__(self, home: Home, run: RunId, nodes: int) -> None:
        """Call it with the daemon's own rights."""
        super().__init__(label_of(run, nodes))
        self._run, self._nodes = run, nodes
        directory = spool.make_ledger_directory(home, run.cluster, run.proc)
        self._ledger = open(f"{directory}/{run.attempt}-outputs", "a+b")  # noqa: SIM115
        self._ledger.seek(0)
        self._claims: dict[str, _Claim] = {}

    def put(self, new: Arrival) -> None:
        fcntl.flock(self._ledger, fcntl.LOCK_EX)  # each local node's mover is a process of its own
        try:
            for line in self._ledger:
                with contextlib.suppress(ValueError):  # a line may be torn
                    path, *claim = json.loads(line)
                    self._claims[path] = _Claim(*claim)
            unchanged = new.unchanged or bool(new.sent and new.sent.digest == new.digest)
            self._settle(new, _Claim(unchanged, self._run.node, new.digest))
        finally:
            fcntl.flock(self._ledger, fcntl.LOCK_UN)

    def reports(self) -> list[TransferError]:
        sync(self._ledger.fileno())
        return super().reports()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a write to a full spool has failed already
            self._ledger.close()

    def _settle(self, new: Arrival, ours: _Claim) -> None:
        folder, name = os.path.split(new.path)
        key = os.path.join(os.path.realpath(folder), name)
        theirs = self._claims.get(key)
        if theirs is None:
            self._record(key, ours)
            super().put(new)
        elif theirs.node == ours.node:  # a repeat, or two outputs of this node
            self._tell(new, theirs.displaced)
            super().put(new)
        elif ours < theirs:
            is_rival = theirs.digest != ours.digest and theirs.unchanged == ours.unchanged
            if is_rival and digest_of(new.path) == theirs.digest:
                ours = ours._replace(displaced=self._keep(new.path, new, theirs))
            self._record(key, ours)
            is_input = new.sent and new.sent.digest == theirs.digest
            super().put(new if is_input else new._replace(sent=Version(theirs.digest, 0)))
        else:
            if theirs.digest != ours.digest and theirs.unchanged == ours.unchanged:
                self._keep(new.draft, new, ours)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(new.draft)

    def _record(self, path: str, claim: _Claim) -> None:
        self._ledger.write(b"\n" + json.dumps([path, *claim]).encode())
        self._ledger.flush()
        self._claims[path] = claim

    def _keep(self, source: str, new: Arrival, claim: _Claim) -> str:
        """Gives `source`, the file of that claim, a name beside the path of `new`."""
        for kept in beside(new.path, label_of(self._run._replace(node=claim.node), self._nodes)):
            if link_if_free(source, kept) or digest_of(kept) == claim.digest:
                break
        text = (
            f"{new.path} differs between nodes, so node {claim.node}'s is {os.path.basename(kept)}"
        )
        self._tell(new, text)
        return text

    def _tell(self, new: Arrival, text: str) -> None:
        if text and new.replacing is Replacing.NOTHING:
            self._conflicts[text] = None
        elif text:
            self._notes.append(text)
