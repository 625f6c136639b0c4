"""What MPICH leaves behind when its ranks are killed."""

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
