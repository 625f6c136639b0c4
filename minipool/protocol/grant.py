"""What the file server may do for a run, as the queue on disk has it."""

from typing import NamedTuple

from minipool.protocol.message import Ad


class FileGrant(NamedTuple):
    machine: str  # the one node that may use it
    owner: str  # whose rights the job's files are opened with
    ad: Ad  # the run's job ad, with $(Node) and $$() expanded
    sandbox: bool
    nodes: int
    checkpoint: str | None  # the one that this attempt restores
    settled: int  # this attempt's checkpoints up to this sequence may no longer be written
    folders: list[int]  # by node, the node whose folder it works in
    private: list[str]  # the names that mean different files on different nodes
