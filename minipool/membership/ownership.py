"""Which host a home belongs to. Only one at a time runs daemons in it, or signals them.

A stopped home passes to the host that starts it next. A host that joins from another's home, as on
NFS, gets a home of its own inside it.
"""

import itertools
import os
from pathlib import Path

from minipool.errors import MinipoolError
from minipool.membership.provision import make_folders
from minipool.protocol.ids import COLLECTOR, MASTER, NEGOTIATOR, SCHEDD, STARTD
from minipool.system.files import LOCAL_FILE_SYSTEMS, locked
from minipool.system.home import Home, Owner, write_document
from minipool.system.host import wait_until
from minipool.system.host_id import this_host
from minipool.system.layout import PoolLayout

DEAD_HEARTBEAT_SECONDS = 8.0
POLL_SECONDS = 0.2
_WITH_HEARTBEAT = (MASTER, SCHEDD, COLLECTOR, NEGOTIATOR, STARTD)
# What in a node's folder leads to processes and folders outside the home.
_OUTWARD = ("starter.sock", "starter.tag", "jobs.sock", "shortcut", "execute")


def live_daemons(home: Home) -> dict[str, int]:
    """The running daemons' pids. They may be another host's: see `require_local`."""
    return {name: pid for name in _daemon_names(home) if (pid := home.pid_of(name))}


def require_local(home: Home) -> None:
    if (owner := home.owner()) and _runs_elsewhere(home, owner):
        raise MinipoolError(
            f"{home.root} is in use on another host, {owner.host.name}. Run this command there.\n"
            + _remedies(home)
        )


def has_local_past(home: Home) -> bool:
    """Whether processes that the home has a record of could be here, and be its own."""
    owner = home.owner()
    return owner is None or (owner.host.is_same_host(this_host()) and not is_copy(home, owner))


def is_copy(home: Home, owner: Owner) -> bool:
    """Whether it is another folder than the one in which its daemons were last started."""
    if owner.inode not in (None, os.stat(home.path).st_ino):
        return True
    return os.path.exists(owner.path) and not os.path.samefile(owner.path, home.path)


def running_original(home: Home) -> str | None:
    """The home that this one is a copy of, if that is in use."""
    if (owner := home.owner()) is None:
        return None
    original = Home(owner.path)
    try:
        same_key = original.daemon_key_file.read_bytes() == home.daemon_key_file.read_bytes()
        if not same_key or os.path.samefile(original.path, home.path):
            return None
        return owner.path if live_daemons(original) or _has_heartbeat(original) else None
    except OSError:
        return None


def crashed_here(home: Home, daemon: str) -> bool:
    """Whether `daemon` has run in this very home, on this host, and has not stopped cleanly."""
    return has_local_past(home) and _modified(home.lock_file(daemon)) > 0


def take_over(home: Home) -> str | None:
    """Makes the home this host's, after `require_local`. Returns its `running_original`."""
    before, now = home.owner(), Owner(this_host(), home.path, os.stat(home.path).st_ino)
    if before == now:
        return None
    original = running_original(home)
    if before is not None and not live_daemons(home):
        for name in _daemon_names(home):  # daemons on a host that only slept end when they see it
            home.lock_file(name).unlink()
        if is_copy(home, before):
            _forget_original(home)
        if before.path != now.path and home.queue_file.exists() and not home.move_file.exists():
            move = {"former_path": before.path, "is_twin": bool(original)}
            write_document(home.move_file, move)
    write_document(home.owner_file, now._asdict(), 0o644)
    return original


def require_own_node(home: Home, node: str) -> None:
    """Refuses to let a host that shares a node's home come up as that node."""
    owner = home.owner()
    if owner is None or _is_local(home, owner) or is_copy(home, owner):
        return
    if not _may_be_renamed(home, owner):
        raise MinipoolError(
            f"{home.root} is the node {node} of another host, {owner.host.name}.\n"
            f"If this host replaces that one: minipool join TOKEN --name {node}\n{_remedies(home)}"
        )


def home_for_node(shared: Home, name: str | None) -> Home:
    """The home in which this host joins: the one that it has had, or else a new one."""
    make_folders(shared)
    with locked(shared.root / "run" / "joining"):
        home = shared.likeliest(shared.host_homes())
        if (owner := home.owner()) is None:
            # Even without locks, of hosts that join at one moment only one makes the folder.
            return _reserve(shared) if _make_folder(shared.hosts) else _make_host_home(shared)
        if _is_local(home, owner) and not _runs_elsewhere(home, owner):
            return home
        if name is not None and (named := _home_of_node(shared, name)):
            require_local(named)
            return named
        renamed = name is None and home is shared and _may_be_renamed(home, owner)
        if not renamed or _runs_elsewhere(home, owner):
            return _make_host_home(shared)
        return home if is_copy(home, owner) else _reserve(home)


def _remedies(home: Home) -> str:
    return (
        "To make this host a node, with a token from `minipool invite`: minipool join TOKEN\n"
        f"For a pool of its own: export MINIPOOL_HOME={home.root}-{this_host().name}"
    )


def _home_of_node(shared: Home, name: str) -> Home | None:
    homes = (home for home in (shared, *shared.host_homes()) if os.path.exists(home.contact_file))
    return next((home for home in homes if PoolLayout.load(home).joined_as == name), None)


def _reserve(home: Home) -> Home:
    """Gives a first heartbeat, so that other hosts wait to see whether daemons come."""
    take_over(home)
    home.lock_file(MASTER).touch(0o644)
    return home


def _make_host_home(shared: Home) -> Home:
    _make_folder(shared.hosts)
    first = f"{shared.hosts}/{this_host().name}"
    paths = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    home = Home(next(filter(_make_folder, paths)))
    make_folders(home)
    return _reserve(home)


def _make_folder(path: str | Path) -> bool:
    """Makes a folder. False if it was there."""
    try:
        os.mkdir(path)
    except FileExistsError:
        return False
    os.chmod(path, 0o755 if os.geteuid() == 0 else 0o700)
    return True


def _is_local(home: Home, owner: Owner) -> bool:
    return owner.host.is_same_host(this_host()) or bool(live_daemons(home))


def _may_be_renamed(home: Home, owner: Owner) -> bool:
    """Whether this host may be the owner under a new name, as a recreated container is.

    A clone has another name too, but it could reach the home only over a network.
    """
    import psutil

    mounts = [
        m for m in psutil.disk_partitions(all=True) if home.root.resolve().is_relative_to(m[1])
    ]
    deepest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    on_network = deepest is not None and deepest.fstype not in LOCAL_FILE_SYSTEMS
    return not (on_network or owner.host.is_other_machine(this_host()))


def _runs_elsewhere(home: Home, owner: Owner) -> bool:
    if not owner.host.processes:
        return not all(_holds_lock(home, *daemon) for daemon in live_daemons(home).items())
    if owner.host.shares_pids(this_host()):
        return False
    return bool(live_daemons(home)) or _has_heartbeat(home)


def _holds_lock(home: Home, daemon: str, pid: int) -> bool:
    import psutil

    try:
        files = [file.path for file in psutil.Process(pid).open_files()]
    except psutil.Error:
        files = []
    return os.path.realpath(home.lock_file(daemon)) in files or home.pid_of(daemon) != pid


def _has_heartbeat(home: Home) -> bool:
    """Whether a daemon on another host still touches its lock file.

    Waits for the next beat, unless the last is too old. Ages are by the file server's clock.
    """
    files = [home.lock_file(n) for n in _daemon_names(home) if n.startswith(_WITH_HEARTBEAT)]
    if not (last := max(map(_modified, files), default=0)):
        return False
    (probe := home.root / "run" / "clock").touch()
    left = DEAD_HEARTBEAT_SECONDS - max(0, _modified(probe) - last)
    return wait_until(lambda: max(map(_modified, files)) > last, left, POLL_SECONDS)


def _modified(path: Path) -> float:
    """A file's time, read by opening it, since NFS may answer a plain stat from its cache."""
    try:
        with open(path, "rb") as file:
            return os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return 0


def _forget_original(home: Home) -> None:
    for node in (home.root / "nodes").iterdir():
        for path in (node / name for name in _OUTWARD):
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)


def _daemon_names(home: Home) -> list[str]:
    try:
        files = os.listdir(home.root / "run")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        raise MinipoolError(f"Only its owner can start or stop the pool in {home.root}.") from None
    return [file.removesuffix(".pid") for file in files if file.endswith(".pid")]
