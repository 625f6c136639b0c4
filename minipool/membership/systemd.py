"""A pool in a systemd unit, whose main process is `up --foreground`."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO

from minipool.errors import MinipoolError
from minipool.protocol.ids import MASTER
from minipool.system.home import Home

COPY_SECONDS = 0.5


def is_main_process() -> bool:
    """Whether systemd has started this command, and waits to be told that it is ready."""
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify_ready() -> None:
    """Lets `systemctl start` return, like `up`, once a job can run."""
    address = os.environ["NOTIFY_SOCKET"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
        sender.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


def unit_to_start(home: Home) -> str | None:
    """The unit that alone may start this home's daemons, if there is one and this is not it."""
    if is_main_process() or (unit := home.unit()) is None:
        return None
    owner = home.owner()
    original = Home(owner.path) if owner else home
    if original.unit() == unit and not os.path.samefile(original.path, home.path):
        home.unit_file.unlink()  # it came with a copy
        return None
    try:
        return unit if _systemctl("cat", unit).returncode == 0 else None
    except FileNotFoundError:
        return None


def start_unit(home: Home, unit: str) -> int:
    """Returns its master's pid."""
    for verb in ("start", "restart"):  # just after `down`, a unit may still count as active
        if (done := _systemctl(verb, unit)).returncode:
            raise MinipoolError(f"{done.stderr.strip()}\nFor the cause: journalctl -e -u {unit}")
        if master := home.pid_of(MASTER):
            return master
    raise MinipoolError(f"{unit} does not run the pool in {home.root}. Delete {home.unit_file}.")


def _systemctl(verb: str, unit: str) -> subprocess.CompletedProcess[str]:
    command = ["systemctl", verb, unit]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


@contextlib.contextmanager
def copying_logs(home: Home) -> Iterator[None]:
    """Copies to stdout, and so to the journal, whatever the daemons log during a block."""
    logs, ended = _Logs(home), threading.Event()

    def keep_copying() -> None:
        while not ended.wait(COPY_SECONDS):
            logs.copy()
        logs.copy()

    (thread := threading.Thread(target=keep_copying)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class _Logs:
    """Follows the files, as only they have a crash's traceback and the starter's lines too."""

    def __init__(self, home: Home) -> None:
        self._folder = home.root / "log"
        self._files: dict[str, BinaryIO] = {}
        for path in self._folder.glob("*.log"):
            file = self._files[path.stem] = path.open("rb")
            file.seek(0, os.SEEK_END)

    def copy(self) -> None:
        with contextlib.suppress(OSError):  # a file is being rotated, or the journal restarted
            for path in sorted(self._folder.glob("*.log")):
                file = self._files.get(path.stem)
                if file is None or not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    self._files[path.stem] = path.open("rb")
                    if file is not None:
                        with file:
                            self._copy_lines(path.stem, file)
                self._copy_lines(path.stem, self._files[path.stem])

    def _copy_lines(self, daemon: str, file: BinaryIO) -> None:
        for line in file:
            os.write(sys.stdout.fileno(), b"%s: %s\n" % (daemon.encode(), line.rstrip(b"\n")))
