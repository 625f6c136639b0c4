"""Reads which shared libraries an ELF or a Mach-O file is linked to, and its symbols."""

import functools
import io
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from minipool.protocol.ids import Account
from minipool.system.files import peek
from minipool.system.rights import rights_of

MAX_READS = 50_000  # a real program takes about 2,000; a damaged one must not hold the starter up

_MACH_O_64 = b"\xcf\xfa\xed\xfe"
_UNIVERSAL = {b"\xca\xfe\xba\xbe": ">16xI", b"\xca\xfe\xba\xbf": ">16xQ"}  # first slice's offset
_LC_RPATH = 0x8000001C
_LC_LOADS = (0xC, 0x80000018, 0x8000001F)  # a dylib: plain, weak and re-exported


class Links(NamedTuple):
    libraries: list[str]  # file names
    folders: list[str]  # where the file itself says to look for them


def read_links(path: str) -> Links:
    """The libraries that a program needs. Empty if it is static, damaged or no program."""
    origin = os.path.dirname(os.path.realpath(path))
    if peek(path, size=4) == b"\x7fELF":
        return _read_elf(path, origin)
    try:
        return _read_mach_o(path, origin)
    except struct.error:
        return Links([], [])


class _BoundedFile(io.BufferedReader):
    _reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self._reads += 1
        if self._reads > MAX_READS or not 0 <= (size or 0) <= 1 << 20:
            raise ValueError("too much to read")
        return super().read(size)


@functools.cache
def _elf_reader() -> Any:
    """Loads pyelftools, whose 3 MB an idle daemon is spared."""
    # The caller may be acting for a user who cannot read this installation.
    with rights_of(Account(0, 0, ()) if os.getuid() == 0 else None):
        from elftools.elf.elffile import ELFFile
    return ELFFile


def _read_elf(path: str, origin: str) -> Links:
    reader = _elf_reader()
    try:
        with _BoundedFile(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK))) as file:
            dynamic = next(reader(file).iter_segments("PT_DYNAMIC"))
            tags = [vars(tag) for tag in dynamic.iter_tags()]
    except Exception:  # pyelftools meets damage with errors of many kinds
        return Links([], [])
    folders = ":".join(tag[name] for tag in tags for name in ("rpath", "runpath") if name in tag)
    folders = folders.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
    needed = [tag["needed"] for tag in tags if "needed" in tag]
    return Links(needed, [folder for folder in folders.split(":") if folder])


def symbol_address(path: str, name: str) -> int | None:
    """Where a shared ELF library has an exported symbol, counted from where it is loaded."""
    reader = _elf_reader()
    try:
        with _BoundedFile(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK))) as file:
            table = next(reader(file).iter_sections("SHT_GNU_HASH"))
            return int(table.get_symbol(name)["st_value"])
    except Exception:  # as above
        return None


def _read_mach_o(path: str, origin: str) -> Links:
    """Reads the load commands. macholib would read all of the program into memory."""
    links = Links([], [])
    for kind, command in _load_commands(path):
        if kind == _LC_RPATH or kind in _LC_LOADS:
            (start,) = struct.unpack_from("<8xI", command)
            text = os.fsdecode(command[start:].partition(b"\0")[0])
            text = text.replace("@loader_path", origin).replace("@executable_path", origin)
            folder, name = (text, "") if kind == _LC_RPATH else os.path.split(text)
            links.libraries.extend(filter(None, [name]))
            if os.path.isabs(folder):
                links.folders.append(folder)
    return links


def _load_commands(path: str) -> Iterator[tuple[int, bytes]]:
    head = peek(path, size=32)
    start = struct.unpack_from(_UNIVERSAL[head[:4]], head)[0] if head[:4] in _UNIVERSAL else 0
    magic, size = struct.unpack("<4s16xI8x", peek(path, start, 32))
    commands = peek(path, start + 32, size) if magic == _MACH_O_64 else b""
    at = 0
    while at < len(commands):
        kind, size = struct.unpack_from("<II", commands, at)
        yield kind, commands[at : at + size]
        at += max(size, 8)
