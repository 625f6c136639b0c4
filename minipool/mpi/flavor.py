"""Works out which MPI a program uses, from its libraries or its Python's, without running it."""

import glob
import os
import shutil
import struct
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from minipool.starter.diagnosis import HEAD_BYTES, peek

Flavor = Literal["mpich", "openmpi"]

MAX_WRAPPERS = 3  # as in `env`, then a script, then the `env` in its #! line
PT_LOAD, PT_DYNAMIC = 1, 2
DT_NEEDED, DT_STRTAB, DT_RPATH, DT_RUNPATH = 1, 5, 15, 29


class Finding(NamedTuple):
    flavor: Flavor
    prefixes: list[str]  # where that MPI may be installed
    certain: bool  # false for a Python program that may never import MPI


def linked_libraries(path: str) -> tuple[list[str], list[str]]:
    """The names that a 64-bit little-endian ELF file needs, and the folders that it searches."""
    header = peek(path, size=64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\x02\x01"):
        return [], []
    try:
        offset, count = struct.unpack_from("<32xQ16xH", header)
        segments = list(struct.iter_unpack("<I4xQQ8xQ16x", peek(path, offset, 56 * count)))
        dynamic = next(peek(path, at, size) for kind, at, _, size in segments if kind == PT_DYNAMIC)
        entries = list(struct.iter_unpack("<qQ", dynamic))[:512]
        address = dict(entries)[DT_STRTAB]
        strings = next(
            at + address - start
            for kind, at, start, size in segments
            if kind == PT_LOAD and start <= address < start + size
        )
    except (struct.error, StopIteration, KeyError):
        return [], []

    def texts(*tags: int) -> list[str]:
        found = (peek(path, strings + value, 4096) for tag, value in entries if tag in tags)
        return [os.fsdecode(text.partition(b"\0")[0]) for text in found]

    origin = os.path.dirname(os.path.realpath(path))
    folders = ":".join(texts(DT_RPATH, DT_RUNPATH)).replace("$ORIGIN", origin)
    return texts(DT_NEEDED), [folder for folder in folders.split(":") if folder]


def _library_flavor(name: str) -> Flavor | None:
    stem, _, version = name.partition(".so.")
    if stem.startswith("libmpich") or stem == "libmpifort":
        return "mpich"
    if stem == "libmpi" and version:
        return "mpich" if version.partition(".")[0] in ("12", "0") else "openmpi"
    return "openmpi" if stem.startswith(("libmpi_mpifh", "libmpi_usempi")) else None


def _of_binary(path: str, environment: Mapping[str, str]) -> Finding | None:
    needed, folders = linked_libraries(path)
    for name in needed:
        if flavor := _library_flavor(name):
            folders += filter(None, environment.get("LD_LIBRARY_PATH", "").split(":"))
            homes = [folder for folder in folders if os.path.exists(f"{folder}/{name}")]
            return Finding(flavor, [f"{home}/.." for home in homes[:1]] or ["/usr"], True)
    return None


def _of_library_folder(folder: str) -> Finding | None:
    for name in ("libmpi.so", "libmpi.so.12", "libmpi.so.40"):
        if os.path.exists(path := f"{folder}/{name}"):
            target = os.path.realpath(path)
            open_mpi = ".so.40" in target or "openmpi" in target.rpartition("/lib")[2]
            open_mpi |= target == os.path.abspath(path) and os.path.exists(f"{folder}/libmpi.so.40")
            return Finding("openmpi" if open_mpi else "mpich", [f"{folder}/..", "/usr"], True)
    return None


def _of_python(python: str, environment: Mapping[str, str]) -> Finding | None:
    """Follows mpi4py: one built from source is linked; its wheel looks beside Python first."""
    prefix = os.path.dirname(os.path.dirname(python))
    patterns = [f"{glob.escape(prefix)}/lib*/python3*/*-packages"]
    patterns[:0] = filter(None, map(glob.escape, environment.get("PYTHONPATH", "").split(":")))
    modules = [found for pattern in patterns for found in glob.glob(f"{pattern}/mpi4py/MPI.*.so")]
    if modules and os.path.basename(modules[0]).startswith("MPI.cpython"):
        return _of_binary(modules[0], environment)
    folders = [f"{prefix}/lib", *filter(None, environment.get("LD_LIBRARY_PATH", "").split(":"))]
    if modules:
        folders += [f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/local/lib", "/usr/lib64"]
    return next(filter(None, map(_of_library_folder, folders)), None)


def find_program(name: str, directory: str, environment: Mapping[str, str]) -> str:
    """As a shell would, and then in `directory`, as mpiexec does."""
    found = None if "/" in name else shutil.which(name, path=environment.get("PATH", os.defpath))
    return os.path.join(directory, found or name)


def detect(
    executable: str, arguments: Sequence[str], directory: str, environment: Mapping[str, str]
) -> Finding | None:
    """None for a program that shows no sign of MPI, such as a shell script."""
    path = os.path.join(directory, executable)
    for _ in range(MAX_WRAPPERS + 1):
        name = os.path.basename(path)
        head = peek(path, size=HEAD_BYTES)
        if name.startswith(("python", "pypy")) and not head.startswith(b"#!"):
            finding = _of_python(path, environment)
            scripts = (peek(os.path.join(directory, word)) for word in arguments[:3])
            mentioned = "mpi4py" in " ".join(arguments) or any(b"mpi4py" in s for s in scripts)
            return finding and finding._replace(certain=mentioned)
        if name == "env":
            words = [word for word in arguments if not word.startswith("-") and "=" not in word]
        elif head.startswith(b"#!"):
            words = [*os.fsdecode(head[2:].partition(b"\n")[0]).split(), path, *arguments]
        else:
            return _of_binary(path, environment)
        if not words:
            break
        path, arguments = find_program(words[0], directory, environment), words[1:]
    return None
