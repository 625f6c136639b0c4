"""Lends a uid, which is also a gid, to each user who has no account on this host.

The number comes from the user's name, so it is nearly always the same on every host. A link in the
home's state/uids, from the number to the name, keeps it that user's alone.
"""

import contextlib
import errno
import grp
import os
import pwd
import zlib

from minipool.system.files import read_if_any, sync_folder
from minipool.system.home import Home

# Above what useradd, SSSD, FreeIPA and systemd give out, and below 2**31.
UIDS = range(2_100_000_000, 2_147_000_000)
SHORT_UIDS = range(61_184, 65_520)  # for a container that has only 65,536; systemd lends these too
MAX_TRIES = 4096


def lend_uid(login: str, home: Home, uids: range) -> int:
    """Raises OSError if there is none left."""
    ledger, first = f"{home.path}/state/uids", zlib.crc32(login.encode(errors="replace"))
    for step in range(min(MAX_TRIES, len(uids))):
        uid = uids[(first + step) % len(uids)]
        if not _is_real(uid) and _holder(f"{ledger}/{uid}", login) == login:
            return uid
    raise OSError(errno.EUSERS, f"no uid is left for {login}, who has no account on this host")


def usable_uids() -> range:
    lines = read_if_any("/proc/self/uid_map").splitlines()
    spans = [(int(first), int(count)) for first, _, count in map(str.split, lines)]
    is_mapped = any(first <= UIDS.start and UIDS.stop <= first + count for first, count in spans)
    return UIDS if is_mapped or not spans else SHORT_UIDS


def _is_real(number: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        with contextlib.suppress(KeyError):
            return bool(look_up(number))
    return False


def _holder(link: str, login: str) -> str:
    """Who has this uid, which goes to `login` if it is free."""
    with contextlib.suppress(OSError):
        os.mkdir(os.path.dirname(link))
    with contextlib.suppress(OSError, ValueError):  # a full disk must not keep the user out
        os.symlink(login, link)
        sync_folder(os.path.dirname(link))
    return os.readlink(link) if os.path.islink(link) else login
