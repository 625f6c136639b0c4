"""Two quirks of particular releases of MPICH."""

import contextlib
import glob
import os

FNV_BASIS, FNV_PRIME = 2166136261, 16777619


def remove_shared_memory(name: bytes) -> None:
    """MPICH 5 keeps a world's segments until MPI_Finalize, under the FNV-1a hash of its name."""
    digest = FNV_BASIS
    for byte in name:
        digest = (digest ^ byte) * FNV_PRIME % 2**32
    for path in glob.glob(f"/dev/shm/mpich_*_{digest:x}_*"):
        with contextlib.suppress(OSError):
            os.unlink(path)


def deadlocks_in_finalize(pid: int) -> bool:
    """MPICH 4.0 over UCX stops answering its peers in MPI_Finalize's PMI barrier.

    Over TCP a peer that is still disconnecting then waits for ever. Let through the barrier, as
    in later releases (pmodels/mpich pull request 6596), the rank exits and that peer gets an error.
    """
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            libraries = file.read()
    except OSError:
        return False
    return b"/libmpich.so.12.2." in libraries and b"/libucp." in libraries
