"""Touching a user's files with that user's rights, in a daemon that runs as root."""

import contextlib
import ctypes
import functools
import os
import pwd
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from minipool.protocol.ids import Account
from minipool.system.home import Home
from minipool.system.lent_uids import lend_uid, usable_uids

# A change to an account or its groups is noticed after at most this long.
ACCOUNT_SECONDS = 5

# setgroups, setresuid and setresgid. The C library's wrappers stop every thread of the process,
# which takes as long as the slowest fsync; the system calls change only the calling thread.
_LINUX_CALLS = {"x86_64": (116, 117, 119), "aarch64": (159, 147, 149)}
_UNCHANGED = contextlib.nullcontext()


def account_of(login: str) -> Account:
    """The account that acts for `login` on this host: its own, or else one that it is lent."""
    return _lookup(login, time.monotonic() // ACCOUNT_SECONDS)


def acting_as(login: str) -> contextlib.AbstractContextManager[None]:
    """Takes `login`'s uid, gid and groups if this process is root. Never wait or yield inside."""
    if os.getuid() != 0 or (account := account_of(login)).uid == 0:
        return _UNCHANGED
    return _acting_with(account)


def rights_of(account: Account | None) -> contextlib.AbstractContextManager[None]:
    """Like `acting_as`, for a known account. It needs root; None changes nothing."""
    return _UNCHANGED if account is None else _acting_with(account)


@functools.lru_cache(maxsize=256)
def _lookup(login: str, _period: float) -> Account:
    try:
        entry = pwd.getpwnam(login)
    except (KeyError, ValueError):
        return _lent(login)
    return Account(entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(login, entry.pw_gid)))


@functools.cache
def _lent(login: str) -> Account:
    uid = lend_uid(login, Home.locate(), usable_uids())
    return Account(uid, uid, (uid,))


@contextlib.contextmanager
def _acting_with(account: Account) -> Iterator[None]:
    before = Account(os.geteuid(), os.getegid(), tuple(os.getgroups()))
    try:
        _become(account)
        yield
    finally:
        _become(before)


def _become(account: Account) -> None:
    set_groups, set_uid, set_gid = _setters()
    set_uid(0)
    set_groups(account.groups)
    set_gid(account.gid)
    if account.uid:
        set_uid(account.uid)


@functools.cache
def _setters() -> tuple[
    Callable[[Sequence[int]], None], Callable[[int], None], Callable[[int], None]
]:
    numbers = _LINUX_CALLS.get(os.uname().machine)
    if sys.platform != "linux" or numbers is None or sys.maxsize < 2**32:
        return os.setgroups, os.seteuid, os.setegid
    syscall = ctypes.PyDLL(None, use_errno=True).syscall

    def call(*arguments: object) -> None:
        if syscall(*arguments) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    return (
        lambda groups: call(numbers[0], len(groups), (ctypes.c_uint * len(groups))(*groups)),
        lambda uid: call(numbers[1], -1, uid, -1),
        lambda gid: call(numbers[2], -1, gid, -1),
    )
