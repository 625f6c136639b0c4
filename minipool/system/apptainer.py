"""Apptainer's command lines, and the probe of whether it works on this host."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from minipool.errors import MinipoolError

PROBE_SECONDS = 60.0
MAX_MESSAGE_CHARACTERS = 600
SIF_MAGIC = b"SIF_MAGIC"  # `build` would take a file without it for a recipe, and run that
RUNSCRIPT = "/.singularity.d/runscript"  # an image's own command
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
# Those of a job's variables that are for Apptainer itself, such as a registry's password.
_ITS_VARIABLES = re.compile(r"(APPTAINER|SINGULARITY)(ENV)?_\w+|SSL_CERT_\w+|(?i:\w+_proxy)|HOME")


class Mount(NamedTuple):
    source: str
    target: str
    writable: bool = False


def find(setting: str) -> str | None:
    """The program that SINGULARITY names, or else one on PATH or beside this Python."""
    path = f"{_search_path()}:{os.path.dirname(sys.executable)}"
    found = shutil.which(setting or "apptainer", path=path)
    return found and os.path.abspath(found)


def _search_path() -> str:
    folders = f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}".split(":")
    return ":".join(filter(os.path.isabs, folders))


def probe(command: str) -> str:
    """Its version, once it has run a container of this host's programs. Raises MinipoolError."""

    def output_of(argv: list[str]) -> bytes:
        return subprocess.check_output(
            argv,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=environment(command, os.environ),
            timeout=PROBE_SECONDS,
        )

    folders = filter(os.path.exists, ("/bin", "/lib", "/lib64", "/usr"))
    try:
        version = output_of([command, "--version"])
        with tempfile.TemporaryDirectory(prefix="minipool-") as empty:
            mounts = [Mount(folder, folder) for folder in folders]
            output_of([*exec_argv(command, empty, mounts), "/bin/sh", "-c", ":"])
    except subprocess.CalledProcessError as error:
        raise MinipoolError(complaint(error.output) or str(error)) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MinipoolError(str(error)) from None
    return complaint(version) or command


def environment(command: str, job: Mapping[str, str]) -> dict[str, str]:
    """The variables to run it with. It looks on PATH for helpers that conda puts beside it."""
    own = {name: value for name, value in job.items() if _ITS_VARIABLES.fullmatch(name)}
    return own | {"PATH": f"{os.path.dirname(os.path.realpath(command))}:{_search_path()}"}


def exec_argv(
    command: str, image: str, mounts: Iterable[Mount], gpus: bool = False, network: bool = True
) -> list[str]:
    """All but the program. A user namespace needs no rights, and lets its owner join it."""
    argv = [command, "--silent", "exec", "--userns", "--cleanenv", "--no-eval"]
    argv += ["--no-mount", "home,cwd", "--pwd", "/"]
    for source, target, writable in mounts:
        fields = ["type=bind", f"src={source}", f"dst={target}", *([] if writable else ["ro"])]
        argv += ["--mount", ",".join('"{}"'.format(f.replace('"', '""')) for f in fields)]
    argv += ["--nv"] if gpus else []
    argv += [] if network else ["--net", "--network", "none"]
    return [*argv, image]


def unpack_argv(command: str, image: str, folder: str) -> list[str]:
    """Pulls an image, or unpacks a file, into a folder that its owner can remove."""
    options = ["--sandbox", "--fix-perms", "--disable-cache"]
    return [command, "--silent", "build", *options, folder, image]


def complaint(output: bytes) -> str:
    """Its last words, as one line without colours."""
    text = re.sub(r"\x1b\[[\d;]*m", "", output.decode(errors="replace"))
    return " ".join(text.split())[-MAX_MESSAGE_CHARACTERS:]
