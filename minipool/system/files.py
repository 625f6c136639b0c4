"""File helpers that many packages share. Every command loads this, so it stays light."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from typing import BinaryIO

NEVER_BLOCK = os.O_NONBLOCK | os.O_NOCTTY  # a user's path may name a FIFO or a terminal
CLOCK_SKEW_SECONDS = 2.0
HEAD_BYTES = 256  # as much of a program as Linux reads to tell its kind
MAX_PEEK_BYTES = 1024 * 1024
# Any other kind may be shared between hosts, and stamp its files by another clock.
LOCAL_FILE_SYSTEMS = (
    *("apfs", "bcachefs", "btrfs", "ecryptfs", "ext2", "ext3", "ext4", "f2fs"),
    *("fuse.fuse-overlayfs", "hfs", "overlay", "tmpfs", "xfs", "zfs"),
)
_UNCHANGED = contextlib.nullcontext()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and on disk, or never."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")  # several may write at once
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            sync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
    sync_folder(folder or ".")


@contextlib.contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Has processes take turns at a block, by a lock file that is made if need be."""
    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def sync(descriptor: int) -> None:
    """Returns once the file would survive a power cut."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
        with contextlib.suppress(OSError):  # network file systems have only fsync
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Makes a new or renamed file's name survive a power cut."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A drop box cannot be read, and some file systems cannot sync a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


def open_making_folders(path: str, flags: int, mode: int = 0o666) -> int:
    """`os.open`, but with O_CREAT any missing folder is made too."""
    try:
        return os.open(path, flags, mode)
    except FileNotFoundError:
        if not (flags & os.O_CREAT and (folder := os.path.dirname(path))):
            raise
    os.makedirs(folder, exist_ok=True)
    return os.open(path, flags, mode)


def current_umask(pid: int | str = "self") -> int:
    """A process's umask, read without a change that threads would see. Failing that, our own."""
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/status", "rb", 0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2].split()[0], 8)
    os.umask(umask := os.umask(0o077))
    return umask


def using_umask(umask: object) -> contextlib.AbstractContextManager[None]:
    """Applies a job's JobUmask, if it has one, in a block. Never wait or yield inside."""
    return _umask(umask & 0o777) if type(umask) is int else _UNCHANGED


@contextlib.contextmanager
def _umask(umask: int) -> Iterator[None]:
    before = os.umask(umask)
    try:
        yield
    finally:
        os.umask(before)


def was_written_between(status: os.stat_result, began: float, ended: float) -> bool:
    """Whether a file was last written in this period, allowing for its server's clock."""
    late = status.st_mtime - ended
    if status.st_mtime < began - CLOCK_SKEW_SECONDS or late > CLOCK_SKEW_SECONDS:
        return False
    return late <= 0 or not _is_local(status.st_dev)


def _is_local(device: int) -> bool:
    number = f" {os.major(device)}:{os.minor(device)} ".encode()
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        kinds = (line.partition(b" - ")[2].split()[0] for line in mounts if number in line)
        return all(kind.decode() in LOCAL_FILE_SYSTEMS for kind in kinds)
    return False


def peek(path: str, offset: int = 0, size: int = MAX_PEEK_BYTES) -> bytes:
    """Part of a file, or nothing. Never waits for a FIFO."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, min(size, MAX_PEEK_BYTES), offset)
        finally:
            os.close(descriptor)
    except (OSError, ValueError, OverflowError):
        return b""


def read_shebang(head: bytes) -> tuple[list[str], str | None]:
    """The words of a program's #! line, if it has one, and what spoils it: "BOM" or "CRLF"."""
    line = head.partition(b"\n")[0]
    if not line.startswith(b"#!"):
        return [], "BOM" if line.startswith(b"\xef\xbb\xbf#!") else None
    return os.fsdecode(line[2:]).split(), "CRLF" if line.endswith(b"\r") else None


def read_if_any(path: str) -> str:
    """The text of a file such as the kernel's, which is empty where it cannot be read."""
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def os_message(error: OSError) -> str:
    name = (
        error.filename.decode(errors="replace") if type(error.filename) is bytes else error.filename
    )
    where = f"{name}: " if name else ""
    return f"{where}{os_cause(error)}"


def os_cause(error: OSError) -> str:
    """The cause of an error in words, which name a deleted working folder as such."""
    name = error.filename
    is_absolute = isinstance(name, str | bytes | os.PathLike) and os.path.isabs(name)
    if isinstance(error, FileNotFoundError) and not is_absolute:
        try:
            os.getcwd()
        except FileNotFoundError:
            return 'the working folder has been deleted; cd to another, or cd "$PWD" if it is back'
    return str(error.strerror or error)
