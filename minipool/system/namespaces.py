"""Linux's calls for namespaces and mounts, which Python lacks. Only for a forked process."""

import contextlib
import ctypes
import os

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC, MS_SLAVE = 2, 4, 8, 0x1000, 0x4000, 0x80000
HOLDER = "/dev/shm"  # there on every Linux, and safe to cover with a private tmpfs

libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> None:
    if getattr(libc, name)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def mount(source: str, target: str, kind: str, flags: int) -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, None)


def show_account(passwd_entry: str) -> None:
    """Adds an account to /etc/passwd and /etc/group, as this process and its children see them.

    Where the host allows no mounts, as in most containers, nothing changes.
    """
    name, _, _, gid, *_ = passwd_entry.split(":")
    try:
        call("unshare", CLONE_NEWNS)
        mount("none", "/", "", MS_REC | MS_SLAVE)
        mount("tmpfs", HOLDER, "tmpfs", MS_NOSUID | MS_NODEV)
    except (OSError, AttributeError):
        return
    with contextlib.suppress(OSError):
        for file, entry in (("passwd", passwd_entry), ("group", f"{name}:x:{gid}:")):
            with open(f"/etc/{file}", "rb") as real, open(f"{HOLDER}/{file}", "wb") as copy:
                copy.write(real.read().rstrip() + f"\n{entry}\n".encode())
            os.chmod(copy.name, 0o644)
            mount(copy.name, f"/etc/{file}", "", MS_BIND)
        # Where nscd runs, it would answer in place of those files.
        mount(os.devnull, "/var/run/nscd/socket", "", MS_BIND)
    call("umount", HOLDER.encode())
