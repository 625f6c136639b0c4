"""What `minipool run` sends to a node that does not share the caller's files.

The command gets a copy of its folder there, and its changes come back. Programs that are
installed, rather than the user's own, are expected on the node.
"""

import os
import re
import stat
from collections.abc import Sequence

from minipool.submit.arguments import join_arguments
from minipool.submit.cluster import PlainAd
from minipool.submit.elsewhere import SANDBOX_COMMAND
from minipool.submit.environment import is_sendable

MAX_COPIED_ENTRIES = 1000
MAX_COPIED_BYTES = 32 * 1024 * 1024
MAX_WORDS_EXAMINED = 1000

_SYSTEM = re.compile(r"/(s?bin|lib\w*|usr|opt|etc|dev|proc|sys|run|nix|snap)(/|$)")
_UNLISTABLE = re.compile(r",|\$\$\(|^\s|\s$")  # what a list of files cannot hold
_SCRIPTS = (".py", ".sh")
_SAME_FILES = "TARGET.FileSystemDomain =?= MY.FileSystemDomain"


class _Uncopyable(Exception):
    """Says why."""


class FolderCopy:
    """What a command needs of the folder `cwd`. `lacks` says how it falls short, if it does."""

    def __init__(self, cwd: str, program: str, argv: Sequence[str]) -> None:
        self._cwd = cwd
        self._entries = self._bytes = 0
        self.lacks: str | None = None
        self._files: list[str] = []
        try:
            self._files = self._contents("")[0]
        except _Uncopyable as why:
            self.lacks = f"it got only the files that the command names, because {why}"
        words = [self._program(program, argv[0])]
        for position, word in enumerate(argv[1:MAX_WORDS_EXAMINED], 1):
            option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
            is_script = position == 1 and word.endswith(_SCRIPTS)
            words.append(option + equals + self._operand(value, is_script))
        self._words = [*words, *argv[MAX_WORDS_EXAMINED:]]

    def attributes(self) -> PlainAd:
        return {
            SANDBOX_COMMAND: join_arguments(self._words),
            "TransferInput": ",".join(self._files),
            "PreserveRelativePaths": True,
            "TransferNestedOutput": True,
            "Rank": {"expr": f"ifThenElse({_SAME_FILES}, 1, 0)"},
        }

    def _program(self, path: str, typed: str) -> str:
        in_environment = os.path.exists(os.path.join(os.path.dirname(path), "..", "pyvenv.cfg"))
        if in_environment or ("/" not in typed and self._inside(path) is None):
            return path
        return self._operand(path, is_script=True)

    def _operand(self, word: str, is_script: bool) -> str:
        """Adds the file that `word` names, if it names one. Returns the word for the sandbox."""
        if not word:
            return word
        path = os.path.normpath(os.path.join(self._cwd, word))
        if (name := self._inside(path)) is not None:
            self._add(name)
            is_roundabout = os.path.isabs(word) or word.startswith("../")
            return f"./{name}{'/' * word.endswith('/')}" if is_roundabout else word
        parent, name = os.path.split(path)
        if _SYSTEM.match(path) or parent == "/" or not os.path.isdir(parent):
            return word
        if is_script and os.path.isfile(path) and _is_listable(path) and name not in self._files:
            self._files.append(path)
            return f"./{name}"
        self.lacks = self.lacks or f"it did not get {word}, which is outside this folder"
        return word

    def _inside(self, path: str) -> str | None:
        """`path` as seen from the folder, by whichever links it was reached."""
        parent, name = os.path.split(path)
        for candidate in (path, os.path.join(os.path.realpath(parent), name)):
            if candidate == self._cwd or candidate.startswith(self._cwd + "/"):
                return os.path.relpath(candidate, self._cwd)
        return None

    def _add(self, name: str) -> None:
        """A file that the command names goes along whatever its size."""
        path = os.path.join(self._cwd, name)
        if name == "." or any(f"{name}/".startswith(f"{sent}/") for sent in self._files):
            return
        if os.path.isfile(path) and _is_listable(name):
            self._files.append(name)
        elif os.path.exists(path):
            self._entries = self._bytes = 0
            try:
                cover = self._cover(name)[0]
            except _Uncopyable as why:
                self.lacks = f"it did not get {name}, because {why}"
            else:
                self._files = list(dict.fromkeys([*self._files, *cover]))

    def _contents(self, folder: str) -> tuple[list[str], bool]:
        """The fewest names that cover what is wanted of a folder, and whether that is all of it."""
        names, whole = [], True
        try:
            with os.scandir(os.path.join(self._cwd, folder)) as entries:
                for entry in entries:
                    self._entries += 1
                    if self._entries > MAX_COPIED_ENTRIES:
                        raise _Uncopyable(f"the folder has over {MAX_COPIED_ENTRIES:,} files")
                    if _is_left_behind(entry):
                        whole = False
                    else:
                        cover, all_of_it = self._cover(os.path.join(folder, entry.name))
                        names += cover
                        whole &= all_of_it
        except OSError as error:
            raise _Uncopyable(f"{error.filename}: {error.strerror}") from None
        except RecursionError:
            raise _Uncopyable("its folders nest too deep") from None
        if odd := next((n for n in names if not (whole and folder) and not _is_listable(n)), None):
            raise _Uncopyable(f"the name {odd!a} cannot be in a list of files")
        return names, whole

    def _cover(self, name: str) -> tuple[list[str], bool]:
        path = os.path.join(self._cwd, name)
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            if os.path.islink(path):
                raise _Uncopyable(f"{name} is a link to another folder")
            names, whole = self._contents(name)
            return ([name] if whole else names), whole
        self._bytes += status.st_size
        if self._bytes > MAX_COPIED_BYTES:
            raise _Uncopyable(f"the folder holds over {MAX_COPIED_BYTES >> 20} MB")
        if not os.access(path, os.R_OK):
            raise _Uncopyable(f"{name} cannot be read")
        return [name], True


def _is_listable(name: str) -> bool:
    return is_sendable(name) and not _UNLISTABLE.search(name)


def _is_left_behind(entry: os.DirEntry[str]) -> bool:
    """Hidden files, sockets and the like, virtual environments, and pools' homes and keys."""
    if entry.name.startswith(".") or entry.name == "__pycache__":
        return True
    if not entry.is_dir():
        return not entry.is_file()
    marks = ("pyvenv.cfg", "keys/users", "daemon.key")
    return any(os.path.exists(f"{entry.path}/{mark}") for mark in marks)
