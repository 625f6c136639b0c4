"""Reads from a rank's memory whether Open MPI has begun MPI_Finalize. It needs Linux."""

import functools
import os
import re
import sys

from minipool.mpi.binaries import symbol_address
from minipool.system.files import read_if_any

FINALIZING = range(3, 6)  # of ompi_mpi_state_t, in Open MPI 4 and 5

_LIBRARY = re.compile(r"(?m)^(\w+)-\w+ \S+ 0+ \S+ (\d+) +(/.*/libmpi\.so[.\d]*)$")


def is_finalizing(pid: int) -> bool:
    if not (library := _LIBRARY.search(read_if_any(f"/proc/{pid}/maps"))):
        return False
    start, inode, path = library.groups()
    if (offset := _state_offset(path, inode, os.geteuid())) is None:
        return False
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            state = os.pread(memory.fileno(), 4, int(start, 16) + offset)
    except (OSError, OverflowError):
        return False
    return int.from_bytes(state, sys.byteorder) in FINALIZING


@functools.lru_cache(maxsize=16)
def _state_offset(path: str, _inode: str, _reader: int) -> int | None:
    return symbol_address(path, "ompi_mpi_state")
