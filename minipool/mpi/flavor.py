"""Works out which MPI a program uses, from its libraries or its Python's, without running it."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from minipool.mpi.binaries import read_links
from minipool.mpi.pythons import Python, library_path
from minipool.system.files import HEAD_BYTES, peek, read_shebang

Flavor = Literal["mpich", "openmpi"]

MAX_WRAPPERS = 3  # as in `env`, then a script, then the `env` in its #! line
MAX_WRAPPER_WORDS = 16  # of a wrapper's arguments, each of which is looked up as a program

_LIBRARY = re.compile(r"libmpi(\w*)(?:\.so)?\.(\d+)")  # libmpi.so.40, or libmpi.40.dylib
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh")


class DetectedMpi(NamedTuple):
    flavor: Flavor
    prefixes: list[str]  # where that MPI may be installed
    certain: bool  # false for a Python program that may never import MPI


class ResolvedProgram(NamedTuple):
    """What a command runs in the end, behind `env` and #! lines."""

    path: str
    arguments: Sequence[str]
    environment: Mapping[str, str]

    @property
    def is_python(self) -> bool:
        return os.path.basename(self.path).startswith(("python", "pypy"))


def library_flavor(name: str) -> Flavor | None:
    if (found := _LIBRARY.match(name)) is None:
        return None
    suffix, version = found.groups()
    if not suffix:
        return "mpich" if version in ("12", "0") else "openmpi"
    if suffix.startswith(("ch", "fort")):
        return "mpich"
    return "openmpi" if suffix.startswith(("_mpifh", "_usempi")) else None


def _of_binary(path: str, environment: Mapping[str, str]) -> DetectedMpi | None:
    needed, folders = read_links(path)
    for name in needed:
        if flavor := library_flavor(name):
            folders += library_path(environment)
            homes = [folder for folder in folders if os.path.exists(f"{folder}/{name}")]
            return DetectedMpi(flavor, [f"{home}/.." for home in homes[:1]] or ["/usr"], True)
    return None


def _of_python(program: ResolvedProgram, directory: str) -> DetectedMpi | None:
    python = Python(program.path, program.environment)
    scripts = (peek(os.path.join(directory, word)) for word in program.arguments[:3])
    mentioned = "mpi4py" in " ".join(program.arguments) or any(b"mpi4py" in s for s in scripts)
    if module := python.linked_mpi4py():
        finding = _of_binary(module, program.environment)
        return finding and finding._replace(certain=mentioned)
    library = python.mpi_library()
    if library is None or (library.startswith("/usr/") and not python.has_mpi4py()):
        return None
    flavor = library_flavor(os.path.basename(os.path.realpath(library))) or "mpich"
    return DetectedMpi(flavor, [f"{os.path.dirname(library)}/..", "/usr"], mentioned)


def find_program(name: str, directory: str, environment: Mapping[str, str]) -> str:
    """Looks a command up as a shell would, and then in `directory`, as mpiexec does."""
    found = None if "/" in name else shutil.which(name, path=environment.get("PATH", os.defpath))
    return os.path.join(directory, found or name)


def _apply_env(program: ResolvedProgram) -> tuple[list[str], dict[str, str]]:
    """The command that this call of `env` runs, and its environment."""
    words, environment = list(reversed(program.arguments)), dict(program.environment)
    while words and (words[-1].startswith("-") or "=" in words[-1]):
        word = words.pop()
        if word in ("-", "-i", "--ignore-environment"):
            environment.clear()
        elif word in ("-u", "--unset", "-C", "--chdir") and words:
            environment.pop(words.pop(), None)
        elif not word.startswith("-"):
            name, _, environment[name] = word.partition("=")
    return words[::-1], environment


def unwrap(program: ResolvedProgram, directory: str) -> ResolvedProgram:
    for _ in range(MAX_WRAPPERS):
        path, environment = os.path.join(directory, program.path), program.environment
        if os.path.basename(path) == "env":
            words, environment = _apply_env(program)
        elif interpreter := read_shebang(peek(path, size=HEAD_BYTES))[0]:
            words = [*interpreter, path, *program.arguments]
        else:
            break
        if words:
            path = find_program(words[0], directory, environment)
            program = ResolvedProgram(path, words[1:], environment)
    return program._replace(path=os.path.join(directory, program.path))


def detect(
    executable: str, arguments: Sequence[str], directory: str, environment: Mapping[str, str]
) -> DetectedMpi | None:
    """The MPI that a command uses. None if it shows no sign of one, as a shell script does."""
    program = ResolvedProgram(executable, arguments, environment)
    return of_program(unwrap(program, directory), directory)


def of_words(
    words: Sequence[str], directory: str, environment: Mapping[str, str]
) -> DetectedMpi | None:
    """The MPI of the first word that names a program with one, since wrappers' options differ."""
    for at, word in enumerate(words):
        path = find_program(word, directory, environment)
        runs = os.path.isfile(path) and os.access(path, os.X_OK)
        if runs and (found := detect(path, words[at + 1 :], directory, environment)):
            return found
    return None


def behind_wrapper(
    executable: str, arguments: Sequence[str], directory: str, environment: Mapping[str, str]
) -> DetectedMpi | None:
    """The likely MPI of ranks whose command shows none, such as `timeout` or a shell script.

    That is the MPI of a program among its arguments, or for a shell, that of the active Python
    environment. The system's own is no sign, since it is there whatever the user has chosen.
    """
    if found := of_words(arguments[:MAX_WRAPPER_WORDS], directory, environment):
        return found
    program = unwrap(ResolvedProgram(executable, arguments, environment), directory)
    if os.path.basename(program.path) not in _SHELLS:
        return None
    found = of_words(["python3"], directory, environment)
    return found if found and not found.prefixes[0].startswith(("/usr", "/lib")) else None


def of_program(program: ResolvedProgram, directory: str) -> DetectedMpi | None:
    if program.is_python:
        return _of_python(program, directory)
    return _of_binary(program.path, program.environment)
