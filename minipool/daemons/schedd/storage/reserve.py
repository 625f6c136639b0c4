"""Disk space kept back beside the queue, so that it can still be written once the disk is full."""

import os
from pathlib import Path

RESERVE_BYTES = 16 * 1024 * 1024
# Given up a piece at a time, since whatever filled the disk will take what the queue leaves.
PIECE_BYTES = 256 * 1024


class ReserveFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def refill(self) -> bool:
        """Grows the reserve to full size. False, with the disk as it was, if there is no room."""
        try:
            with open(self.path, "ab", buffering=0) as file:
                size = file.tell()
                if size < RESERVE_BYTES:
                    disk = os.fstatvfs(file.fileno())
                    free = disk.f_frsize * (disk.f_bavail if os.geteuid() else disk.f_bfree)
                    if disk.f_blocks and free < RESERVE_BYTES - size + PIECE_BYTES:
                        return False
                    if hasattr(os, "posix_fallocate"):
                        os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                    else:
                        file.write(bytes(RESERVE_BYTES - size))
        except OSError:
            return False
        return True

    def give_piece(self) -> bool:
        """Frees a piece of the reserve. False once there is none left."""
        try:
            size = self.path.stat().st_size
            os.truncate(self.path, max(0, size - PIECE_BYTES))
        except OSError:
            return False
        return size > 0
