"""What the startd's shell reads from the operating system. POSIX only."""

import contextlib
import glob
import os
import platform
import pwd
import re
import sys
import time
import zlib
from pathlib import Path

from minipool.daemons.startd.host import (
    NO_APPTAINER,
    ApptainerProbed,
    HostActivity,
    Location,
    Login,
)
from minipool.errors import MinipoolError
from minipool.protocol.message import Ad
from minipool.system import apptainer
from minipool.system.home import Contact, login_name
from minipool.system.host_id import this_host
from minipool.system.ports import address_toward
from minipool.system.rights import account_of

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")

_DISTRIBUTIONS = {"almalinux": "AlmaLinux", "centos": "CentOS", "rhel": "RedHat"}


def default_path() -> str:
    """A job's PATH: the pool's own Python first, so that a script finds the pool's packages."""
    return os.pathsep.join(dict.fromkeys((os.path.dirname(sys.executable), *SYSTEM_PATH)))


def describe_system() -> Ad:
    """HTCondor's attributes for the distribution, which jobs' requirements often name."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return {}
    name = _DISTRIBUTIONS.get(release["ID"], release["ID"].title())
    version = [*map(int, re.findall(r"\d+", release.get("VERSION_ID", ""))), 0, 0]
    return {
        "OpSysName": name,
        "OpSysShortName": name,
        "OpSysLongName": release["PRETTY_NAME"],
        "OpSysMajorVer": version[0],
        "OpSysVer": version[0] * 100 + version[1],
        "OpSysAndVer": f"{name}{version[0]}",
    }


class Locator:
    """Gives the node's present `Location`. Its address is that of the way to the head."""

    def __init__(self, contact: Contact) -> None:
        self._head = (contact.host, contact.port, contact.ipv6)
        try:
            self._address = address_toward(*self._head)
        except OSError as error:
            reason = f"No route to the head at {contact.host}: {error.strerror}"
            raise MinipoolError(reason) from None

    def __call__(self) -> Location:
        with contextlib.suppress(OSError):  # the link is about to break, and the next asks again
            self._address = address_toward(*self._head)
        boot, _, pids = this_host().processes.partition(" ")
        network = (boot, _inode("/proc/self/ns/net"))
        # Ranks open one another's segments by path, by System V id or by pid, with mode 0600.
        memory = (_inode("/dev/shm"), _inode("/proc/self/ns/ipc"), pids, str(os.getuid()))
        return Location(self._address, " ".join(network), " ".join(memory))


def _inode(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def place_sandboxes(node_directory: Path, execute: str | None) -> None:
    """Links the node's `execute` into the EXECUTE folder. It stays put while it holds runs."""
    link = node_directory / "execute"
    if any(link.glob("*")):
        return
    if link.is_symlink():
        with contextlib.suppress(OSError):
            link.resolve().rmdir()
        link.unlink()
    if execute:
        # Several nodes and pools may be given the same folder.
        name = f"minipool-{node_directory.name}-{zlib.crc32(bytes(node_directory)):08x}"
        target = Path(execute.strip(), name).absolute()
        try:
            target.mkdir(mode=0o711, parents=True, exist_ok=True)
        except OSError as error:
            raise MinipoolError(f"EXECUTE: cannot make {target}: {error.strerror}") from None
        if target.lstat().st_uid != os.getuid():
            raise MinipoolError(f"EXECUTE: {target} belongs to another user. Remove it.")
        node_directory.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            link.rmdir()
        link.symlink_to(target)


def probe_apptainer(setting: str) -> ApptainerProbed:
    if command := apptainer.find(setting):
        try:
            return ApptainerProbed(apptainer.probe(command))
        except MinipoolError as error:
            return ApptainerProbed(problem=str(error))
    return (
        ApptainerProbed(problem=f"SINGULARITY names no program: {setting}")
        if setting
        else NO_APPTAINER
    )


def login_for(owner: str) -> Login:
    """Who runs an owner's job. A node that is not root runs every job as itself."""
    if os.getuid() != 0 or (account := account_of(owner)).uid == 0:
        return Login(login_name(), _existing(os.path.expanduser("~")), None)
    try:
        entry = pwd.getpwuid(account.uid)
    except KeyError:
        line = f"{owner}:x:{account.uid}:{account.gid}::/nonexistent:/bin/sh"
        return Login(owner, None, account, line)
    return Login(entry.pw_name, _existing(entry.pw_dir), account)


def measure_activity(console_devices: list[str]) -> HostActivity:
    """The load, and the last use by hand: the access time of a terminal or device, or the boot."""
    now = time.time()
    booted = now - time.monotonic()
    console = max([booted, *(_accessed(os.path.join("/dev", name)) for name in console_devices)])
    # Plain /dev/tty is every process's own terminal, and ptmx is where new ones are made.
    terminals = glob.glob("/dev/tty?*") + glob.glob("/dev/pts/[0-9]*")
    keyboard = max([console, *map(_accessed, terminals)])
    local = time.localtime(now)
    minute, weekday = local.tm_hour * 60 + local.tm_min, (local.tm_wday + 1) % 7
    return HostActivity(os.getloadavg()[0], keyboard, console, minute, weekday)


def _accessed(path: str) -> float:
    try:
        return os.stat(path).st_atime
    except OSError:
        return 0.0


def _existing(directory: str) -> str | None:
    return directory if os.path.isdir(directory) else None
