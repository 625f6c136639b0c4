"""Two quirks of particular releases of MPICH."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable

from minipool.system.files import read_if_any

FNV_BASIS, FNV_PRIME = 2166136261, 16777619


def remove_shared_memory(name: bytes) -> None:
    """Removes what MPICH 5 keeps until MPI_Finalize, under a hash of the world's name."""
    digest = FNV_BASIS
    for byte in name:
        digest = (digest ^ byte) * FNV_PRIME % 2**32
    remove_segments(glob.glob(f"/dev/shm/mpich_*_{digest:x}_*"))


def mapped_segments(pid: int) -> set[str]:
    """The shared memory that a rank has mapped, for when its world's name has been lost."""
    return set(re.findall(r"(?m) (/dev/shm/mpich_\w+)$", read_if_any(f"/proc/{pid}/maps")))


def remove_segments(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def deadlocks_in_finalize(pid: int) -> bool:
    """Whether it uses MPICH 4.0 over UCX, which goes deaf in MPI_Finalize's PMI barrier.

    Over TCP a peer that is still disconnecting then waits for ever. Let through the barrier, as
    in later releases (pmodels/mpich pull request 6596), the rank exits and that peer gets an error.
    """
    libraries = read_if_any(f"/proc/{pid}/maps")
    return "/libmpich.so.12.2." in libraries and "/libucp." in libraries
