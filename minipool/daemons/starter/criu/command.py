"""Dumping a process tree with CRIU, and restoring it. Both block, and run inside the keeper.

An image is a flat folder: CRIU's own files, an archive of the scratch directory, and a record of
what CRIU does not know. Files outside the scratch directory are not in it.
"""

import contextlib
import json
import os
import shutil
import stat
import subprocess
from collections.abc import Collection

from minipool.daemons.starter.process.system import Process, process_table

IMAGE_FORMAT = 1
RECORD = "minipool-image.json"
ARCHIVE = "scratch.tar"
LOG = "criu.log"
TOOLS = "/usr/sbin:/usr/bin:/sbin:/bin"
GHOST_LIMIT = "1G"  # for files that are open but deleted, as temporary ones often are


class CriuError(Exception):
    """Its text says what went wrong, in CRIU's words where it has any."""


def _run(argv: list[str], log: str | None = None, passed: Collection[int] = ()) -> None:
    try:
        done = subprocess.run(
            argv,
            env={"PATH": TOOLS},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd="/",
            pass_fds=passed,
        )
    except OSError as error:
        raise CriuError(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode == 0:
        return
    lines = done.stderr.decode(errors="replace").splitlines()
    if log is not None:
        with contextlib.suppress(OSError), open(log, errors="replace") as file:
            lines = [
                line.partition("): ")[2].strip() for line in file if "Error (" in line
            ] or lines
    reason = "; ".join(lines[-4:])[:600] or f"it ended with status {done.returncode}"
    raise CriuError(f"{os.path.basename(argv[0])} failed: {reason}")


def _criu(
    command: str, action: str, image: str, *options: str, passed: Collection[int] = ()
) -> None:
    common = ["--no-default-config", "-D", image, "-o", LOG, "--file-locks"]
    common.append("--manage-cgroups=ignore")  # a restored program stays in its new keeper's
    if os.getuid() != 0:
        common.append("--unprivileged")
    _run([command, action, *common, *options], f"{image}/{LOG}", passed)
    os.unlink(f"{image}/{LOG}")


def _job_processes() -> list[Process]:
    """The job's living processes: in the keeper's namespace, all but the keeper."""
    return [process for process in process_table() if process.pid != 1 and not process.zombie]


def _written_files() -> dict[str, int]:
    """The sizes of the files that are open for writing at a position."""
    sizes = {}
    for pid in (process.pid for process in _job_processes()):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with open(f"/proc/{pid}/fdinfo/{descriptor}") as file:
                flags = next(int(line.split()[1], 8) for line in file if line.startswith("flags:"))
            link = f"/proc/{pid}/fd/{descriptor}"
            status = os.stat(link)
            appending = flags & os.O_ACCMODE == os.O_WRONLY and flags & os.O_APPEND
            regular = stat.S_ISREG(status.st_mode) and status.st_nlink
            if regular and flags & os.O_ACCMODE and not appending:
                sizes[os.readlink(link)] = status.st_size
    return sizes


def dump(
    command: str, pid: int, image: str, scratch: str, streams: list[str], pipes: dict[int, int]
) -> None:
    """Writes an image. It leaves the tree stopped, so that the files match, even if it raises.

    `streams` are not archived: each attempt's output is appended to what has already gone home.
    `pipes` are the keeper's descriptors for the program's stdout and stderr, by their numbers.
    """
    skipped = [f"--exclude=.{s[len(scratch) :]}" for s in streams if s.startswith(f"{scratch}/")]
    if any(process.parent == 1 and process.pid != pid for process in _job_processes()):
        raise CriuError("a process has detached itself from the program, and would be lost")
    try:
        shutil.rmtree(image, ignore_errors=True)
        os.mkdir(image)
        _criu(
            command, "dump", image, "-t", str(pid), "--leave-stopped", "--ghost-limit", GHOST_LIMIT
        )
        packing = ["-cf", f"{image}/{ARCHIVE}", "-C", scratch, "."]
        _run(["tar", "--sparse", "--no-wildcards", *skipped, *packing])
        names = {os.readlink(f"/proc/self/fd/{own}"): number for number, own in pipes.items()}
        record = {"format": IMAGE_FORMAT, "pid": pid, "sizes": _written_files(), "pipes": names}
        with open(f"{image}/{RECORD}", "w") as file:
            json.dump(record, file)
    except OSError as error:
        raise CriuError(f"cannot write the image: {error}") from None


def restore(
    command: str, image: str, scratch: str, streams: list[str], descriptors: list[int]
) -> int:
    """Restores an image. Returns its main process, a child of the keeper that may be stopped.

    `descriptors` are this attempt's standard streams, which take the place of the image's pipes.
    """
    try:
        with open(f"{image}/{RECORD}") as file:
            record = json.load(file)
        if record["format"] > IMAGE_FORMAT:
            raise CriuError("the image was written by a newer minipool")
        kept = [word for path in streams for word in ("!", "-path", path)]
        _run(["find", scratch, "-mindepth", "1", *kept, "-delete"])
        _run(["tar", "-xpf", f"{image}/{ARCHIVE}", "-C", scratch])
        for path, size in record["sizes"].items():
            # The program ran on after the dump, and will now write the same again.
            if os.path.getsize(path) > size:
                os.truncate(path, size)
        pid = int(record["pid"])
        pipes = {name: descriptors[number] for name, number in record.get("pipes", {}).items()}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise CriuError(f"the image cannot be used: {error}") from None
    options = ["--restore-detached", "--skip-file-rwx-check"]
    options += (f"--inherit-fd=fd[{descriptor}]:{name}" for name, descriptor in pipes.items())
    _criu(command, "restore", image, *options, passed=pipes.values())
    return pid
