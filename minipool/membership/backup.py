"""`backup` and `up --restore`: a head's home as one compressed tar file.

The queue is copied at one instant. Other files are staged just before and just after that, the
spool's by hard links, so the backup has those that the copy names, whatever the pool then deletes.
"""

import contextlib
import gzip
import os
import shutil
import sqlite3
import stat
import tarfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minipool.errors import MinipoolError
from minipool.languages.config import Config
from minipool.languages.config.snapshot import load_snapshot, settings_text
from minipool.membership import ownership, provision
from minipool.membership.invitations import require_administrator
from minipool.membership.starting import Started, start_pool
from minipool.membership.stopping import stop_pool
from minipool.system.files import NEVER_BLOCK, locked, replacing
from minipool.system.home import LEDGERS, Home, login_name, read_document, write_document
from minipool.system.layout import PoolLayout

MANIFEST = "backup.json"
_DOCUMENTS = ("contact.json", "layout.json", "name.json", "owner.json")
_FOLDERS = ("config", "keys", "spool", "areas", "output", "state")
# The queue is copied apart. The drafts' record would have a restored head delete the original's.
_LEFT_OUT = ("state/queue.db", "state/reserve", "spool/drafts/")
_STAGE = "backup"  # in the home, so that files can be linked into it
_SETTINGS_NOTE = (
    "The backup's configuration files are missing here, or differ, so its settings are now in "
    "{}/config/restored.conf. To use other files: minipool restart --config FILE"
)
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


def back_up(home: Home, file: str | os.PathLike[str]) -> None:
    """Writes a backup that only its owner can read. An earlier one stays until it is whole."""
    require_administrator(home, "make a backup")
    ownership.require_local(home)
    target, stage = _checked_target(home, Path(file)), home.root / _STAGE
    with locked(home.root / "run" / "backing-up"):
        shutil.rmtree(stage, ignore_errors=True)  # of one that was killed
        stage.mkdir(0o700)
        try:
            _stage_files(home, stage)
            _copy_queue(home, stage / "state" / home.queue_file.name)
            _stage_files(home, stage)
            write_document(stage / MANIFEST, {"administrator": login_name(), "time": time.time()})
            _pack(stage, target)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _checked_target(home: Home, file: Path) -> Path:
    target = file.resolve()
    if target.is_relative_to(home.root.resolve()):
        raise MinipoolError(f"{file} is in the pool's home, and would be lost with it.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not target.is_file()):
        raise MinipoolError(f"Cannot write {file}. Name a file in a folder that you can write.")
    return target


def _stage_files(home: Home, stage: Path) -> None:
    """Goes by descriptors, as users can put links in place of their own folders meanwhile."""
    left_out = tuple(f"{stage}/{start}" for start in _LEFT_OUT)
    for name in _DOCUMENTS:
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(home.root / name, stage / name)
    for top in filter(Path.exists, (home.root / name for name in _FOLDERS)):
        for folder, folders, files, descriptor in os.fwalk(f"{top}/", onerror=_unless_deleted):
            copy = stage / os.path.relpath(folder, home.root)
            if copy.is_symlink() or copy.is_file():  # as it was in the first pass
                copy.unlink()
            copy.mkdir(exist_ok=True)
            _copy_rights(copy, os.fstat(descriptor), stat.S_IRWXU)
            # A ledger changes in place, and must not get ahead of the copy of the file it counts.
            may_link = top == home.spool and copy.name != LEDGERS
            for name in (*folders, *files):
                if not str(copy / name).startswith(left_out):
                    with contextlib.suppress(FileNotFoundError, FileExistsError):
                        _stage_file(descriptor, name, copy / name, may_link)


def _unless_deleted(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _stage_file(folder: int, name: str, copy: Path, may_link: bool) -> None:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if stat.S_ISLNK(status.st_mode):
        copy.symlink_to(os.readlink(name, dir_fd=folder))
    if not stat.S_ISREG(status.st_mode) or os.path.lexists(copy):
        return
    if may_link:
        with contextlib.suppress(OSError):  # it is on another file system, or one without links
            os.link(name, copy, src_dir_fd=folder, follow_symlinks=False)
            return
    opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | NEVER_BLOCK, dir_fd=folder)
    with open(opened, "rb") as source, open(copy, "xb") as out:
        shutil.copyfileobj(source, out)
    _copy_rights(copy, status)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_rights(path: Path, status: os.stat_result, at_least: int = 0) -> None:
    if os.geteuid() == 0:
        os.chown(path, status.st_uid, status.st_gid)
    path.chmod(stat.S_IMODE(status.st_mode) | at_least)


def _copy_queue(home: Home, copy: Path) -> None:
    try:
        queue = sqlite3.connect(f"{home.queue_file.as_uri()}?mode=rw", uri=True)
        with contextlib.closing(queue), contextlib.closing(sqlite3.connect(copy)) as out:
            queue.backup(out)
    except sqlite3.Error as error:
        raise MinipoolError(f"Cannot copy the queue in {home.queue_file}: {error}") from None


def _pack(stage: Path, target: Path) -> None:
    with (
        replacing(target, 0o600) as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        for name in (MANIFEST, *_DOCUMENTS, *_FOLDERS):
            if (stage / name).exists():
                archive.add(stage / name, name)


def restore_pool(
    home: Home, file: str | os.PathLike[str], stop_pipe: int | None = None, **options: Any
) -> Started:
    """Starts a head from a backup, in an empty home. If that fails, the home is empty again.

    `options` are fields of `PoolLayout`, which replace those of the backup.
    """
    held = {entry.name for entry in home.root.glob("*") if entry.is_file() or any(entry.glob("*"))}
    if held - {home.unit_file.name, "log", "run", "lost+found"}:
        raise MinipoolError(
            f"{home.root} is not empty, and a restore replaces nothing. Stop its pool and move the "
            "folder away, or set MINIPOOL_HOME to a new one."
        )
    provision.make_folders(home)
    with locked(home.root / "run" / "backing-up"):
        if os.path.exists(home.contact_file):
            raise MinipoolError(f"Another command has just made a pool in {home.root}.")
        try:
            _unpack(home, file)
            layout, notes = PoolLayout.load(home).with_options(options), []
            if not options.get("configs") and _has_lost_settings(home):
                layout, notes = (
                    _with_saved_settings(home, layout),
                    [_SETTINGS_NOTE.format(home.root)],
                )
            started = start_pool(home, layout, stop_pipe)
        except BaseException:
            _empty(home)
            raise
    return started._replace(notes=notes + started.notes)


def _empty(home: Home) -> None:
    if ownership.live_daemons(home):
        stop_pool(home)
    for name in (MANIFEST, *_DOCUMENTS):
        (home.root / name).unlink(missing_ok=True)
    for name in (*_FOLDERS, "nodes"):
        shutil.rmtree(home.root / name, ignore_errors=True)


def _unpack(home: Home, file: str | os.PathLike[str]) -> None:
    try:
        with gzip.open(file) as packed, tarfile.open(fileobj=packed, mode="r|") as archive:
            archive.extraction_filter = lambda member, _: member  # `_checked` is the filter
            archive.extractall(home.root, _checked(home, archive))
            while packed.read(2**20):  # to its checksum
                pass
    except _DAMAGE as error:
        raise MinipoolError(f"{file} is not a whole backup of a pool: {error}.") from None
    manifest = read_document(home.root / MANIFEST)
    if (user := manifest["administrator"]) != login_name():
        raise MinipoolError(f"{file} is of a pool that {user} ran. Restore it as that user.")
    if not home.seal_file.exists():  # the first release left none for the schedd to find broken
        write_document(home.seal_file, {"time": manifest["time"], "last_cluster": 0})
    (home.root / MANIFEST).unlink()
    os.sync()


def _checked(home: Home, archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """The members, if each is new, and in one of the backup's own folders and not under a link."""
    if (first := archive.next()) is None or first.name != MANIFEST:
        raise tarfile.TarError("`minipool backup` did not write it")
    folders: set[str] = set()
    files: set[str] = set()
    for member in archive:
        (folder, name), path = os.path.split(member.name), home.root / member.name
        is_placed = folder in folders or member.name in (MANIFEST, *_DOCUMENTS, *_FOLDERS)
        is_new = name != ".." and not path.is_symlink() and (member.isdir() or not path.exists())
        is_plain = member.linkname in files if member.islnk() else not member.isdev()
        if not (is_placed and is_new and is_plain):
            raise tarfile.TarError(f"it holds {member.name!r}")
        if not member.issym():
            (folders if member.isdir() else files).add(member.name)
        member.mode &= ~(stat.S_ISUID | stat.S_ISGID)
        # Owners go by name. If one has no account here, its number may be somebody else's.
        member.uid = os.geteuid() if member.uname else member.uid
        member.gid = os.getegid() if member.gname else member.gid
        yield member


def _has_lost_settings(home: Home) -> bool:
    """Whether the files that a restored home's settings came from are missing here, or differ."""
    layout = PoolLayout.load(home)
    if not (layout.configs or layout.node_configs):
        return False
    try:
        found = provision.read_configs(home, layout)
    except MinipoolError:
        return True
    saved = (load_snapshot(home.config_snapshot(machine)) for machine in found)
    return list(map(_as_text, saved)) != list(map(_as_text, found.values()))


def _with_saved_settings(home: Home, layout: PoolLayout) -> PoolLayout:
    def write(name: str, machine: str | None) -> str:
        text = _as_text(load_snapshot(home.config_snapshot(machine)))
        (path := home.root / "config" / name).write_text(text, encoding="utf-8")
        return str(path)

    machines = enumerate(PoolLayout.load(home).machines(), 1)
    own = [(number, name) for number, name in machines if number in dict(layout.node_configs)]
    return layout._replace(
        configs=(write("restored.conf", None),),
        node_configs=tuple((n, write(f"restored-{name}.conf", name)) for n, name in own),
    )


def _as_text(config: Config) -> str:
    """The settings that were given in files, as one file that names no other."""
    given = (m for m in config.table.definitions() if m.origin and m.origin.line)
    own = {m.name: m.raw for m in given if not m.name.upper().startswith("LOCAL_CONFIG_")}
    return settings_text(own)
