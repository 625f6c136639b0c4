"""What `minipool run` sends to a node that does not share the caller's files.

The command gets a copy of its whole folder there, unless the user chooses a part, and its changes
come back. Programs that are installed, rather than the user's own, are expected on the node.
"""

import os
import re
import stat
from collections.abc import Sequence
from functools import partial

from minipool.errors import SubmitError
from minipool.languages.submit.cluster import PlainAd
from minipool.languages.submit.columns import Values, each
from minipool.languages.submit.command import joined_words
from minipool.protocol.job_ad.elsewhere import SANDBOX_COMMAND
from minipool.protocol.job_ad.environment import is_sendable
from minipool.transfer.folder import MAX_FOLDER_DEPTH, FolderRules

# A larger folder is sent only if no node with the real one could run the job.
SMALL_ENTRIES = 1000
SMALL_BYTES = 32 * 1024 * 1024
# A larger one still is sent only with --send.
MAX_COPIED_ENTRIES = 50_000
MAX_COPIED_BYTES = 1024 * 1024 * 1024
MAX_WORDS_EXAMINED = 1000

_SYSTEM = re.compile(r"/(s?bin|lib\w*|usr|opt|etc|dev|proc|sys|run|nix|snap)(/|$)")
_UNLISTABLE = re.compile(r",|\$\$\(|^\s|\s$")  # what a list of files cannot hold
_SCRIPTS = (".py", ".sh")
_SAME_FILES = "TARGET.FileSystemDomain =?= MY.FileSystemDomain"
_CHOOSE = "Choose what to send with --send PATH, or what to leave out with --exclude PATTERN."


class UncopyableError(SubmitError):
    def __init__(self, why: str, fix: str = _CHOOSE) -> None:
        super().__init__(f"The job needs a copy of this folder, but {why}. {fix}")


class FolderCopy:
    """The folder `cwd`, or the parts of it in `send`, less what `exclude` has a pattern for.

    In a sweep, the program and the words of `argv` may be columns.
    """

    def __init__(
        self,
        cwd: str,
        program: Values,
        argv: Sequence[Values],
        send: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self._cwd = cwd
        self._exclude = [self._pattern(pattern) for pattern in exclude]
        self._parts = dict.fromkeys(name for path in send for name in self._chosen(path))
        self._is_whole = not send or "." in self._parts
        self.is_chosen = bool(send)
        self.outside: list[str] = []  # the user's other files that the command names
        self._scripts: list[str] = []
        words = [each(self._program, program, argv[0])]
        for position, word in enumerate(argv[1:MAX_WORDS_EXAMINED], 1):
            words.append(each(partial(self._argument, is_first=position == 1), word))
        self._words = [*words, *argv[MAX_WORDS_EXAMINED:]]

    def attributes(self) -> PlainAd:
        names = ["./"] if self._is_whole else list(self._parts)
        return {
            SANDBOX_COMMAND: joined_words(self._words),
            "TransferInput": ",".join(names + self._scripts),
            "TransferExclude": self._exclude,
            "PreserveRelativePaths": True,
            "TransferNestedOutput": True,
            "Rank": {"expr": f"ifThenElse({_SAME_FILES}, 1, 0)"},
        }

    def check(self, most_entries: float, most_bytes: float) -> None:
        """Raises UncopyableError unless all of the copy can be sent, within these limits."""
        if word := next((word for word in self.outside if not os.path.isabs(word)), None):
            fix = "Run it from a folder that holds both, or give the path that the nodes have."
            raise UncopyableError(f"{word} is outside it", fix)
        folder, entries, size = FolderRules(self._exclude), 0, 0
        pending = [""] if self._is_whole else list(self._parts)
        while pending:
            found, stored = self._look_at(folder, pending.pop())
            pending += found
            entries, size = entries + 1, size + stored
            if entries > most_entries:
                raise UncopyableError(f"it has over {most_entries:,} files")
            if size > most_bytes:
                raise UncopyableError(f"it holds over {most_bytes / 2**20:,.0f} MB")

    def _look_at(self, folder: FolderRules, name: str) -> tuple[list[str], int]:
        """The names inside it, and the bytes that it takes to send."""
        path = os.path.join(self._cwd, name)
        try:
            status = folder.status(path, name)
            if status is None or stat.S_ISLNK(status.st_mode):
                return [], 0
            if stat.S_ISDIR(status.st_mode):
                _check_for_circles(path, name)
                return [os.path.join(name, entry) for entry in os.listdir(path)], 0
        except FileNotFoundError:  # it has just been removed
            return [], 0
        except OSError as error:
            raise UncopyableError(f"{name!a} cannot be read: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            raise UncopyableError(f"{name!a} is a FIFO, socket or device")
        if not os.access(path, os.R_OK):
            raise UncopyableError(f"you may not read {name!a}")
        return [], min(status.st_size, status.st_blocks * 512)

    def _pattern(self, pattern: str) -> str:
        if not is_sendable(pattern):
            raise SubmitError(f"--exclude {pattern!a} is not UTF-8 text; write ? for the odd part.")
        return os.path.normpath(pattern).removeprefix(f"{self._cwd}/")

    def _chosen(self, path: str) -> list[str]:
        name = self._inside(os.path.normpath(os.path.join(self._cwd, path)))
        if name is None or not os.path.lexists(os.path.join(self._cwd, name)):
            raise SubmitError(f"--send {path}: there is no such file inside this folder.")
        if not _is_listable(name):
            raise SubmitError(f"--send cannot take the name {name!a}; send the folder it is in.")
        return self._with_target(name)

    def _with_target(self, name: str) -> list[str]:
        """The name, and for a link inside the folder what it leads to, which it needs."""
        path = os.path.join(self._cwd, name)
        target = self._inside(os.path.realpath(path)) if os.path.islink(path) else None
        return (
            [name, target] if target and os.path.exists(path) and _is_listable(target) else [name]
        )

    def _program(self, path: str, typed: str) -> str:
        prefix = os.path.join(os.path.dirname(path), "..")
        is_installed = "/" not in typed or os.path.isdir(f"{prefix}/conda-meta")
        if os.path.exists(f"{prefix}/pyvenv.cfg") or (is_installed and self._inside(path) is None):
            return path
        return self._operand(path, is_script=True)

    def _argument(self, word: str, is_first: bool) -> str:
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        return option + equals + self._operand(value, is_first and word.endswith(_SCRIPTS))

    def _operand(self, word: str, is_script: bool) -> str:
        """Adds the file that `word` names, if it names one. Returns the word for the sandbox."""
        if not word or (self._is_whole and word[0] != "/" and ".." not in word):
            return word
        path = os.path.normpath(os.path.join(self._cwd, word))
        if (name := self._inside(path)) is not None:
            if os.path.isfile(path) and _is_listable(name):
                self._parts.update(dict.fromkeys(self._with_target(name)))
            is_roundabout = os.path.isabs(word) or word.startswith("../")
            return f"./{name}{'/' * word.endswith('/')}" if is_roundabout else word
        parent, name = os.path.split(path)
        is_installed = os.path.isabs(word) and (_SYSTEM.match(path) or parent == "/")
        if is_installed or not os.path.isdir(parent):
            return word
        is_free = not os.path.lexists(os.path.join(self._cwd, name))
        if is_script and is_free and os.path.isfile(path) and _is_listable(path):
            self._scripts.append(path)
            return f"./{name}"
        self.outside.append(word)
        return word

    def _inside(self, path: str) -> str | None:
        """`path` as seen from the folder, by whichever links it was reached."""
        parent, name = os.path.split(path)
        for candidate in (path, os.path.join(os.path.realpath(parent), name)):
            if candidate == self._cwd or candidate.startswith(self._cwd + "/"):
                return os.path.relpath(candidate, self._cwd)
        return None


def _check_for_circles(path: str, name: str) -> None:
    if name.count("/") + 1 >= MAX_FOLDER_DEPTH:
        raise UncopyableError(f"its folders nest over {MAX_FOLDER_DEPTH} deep")
    if os.path.islink(path):
        target = os.path.realpath(path)
        if os.path.commonpath([target, os.path.realpath(os.path.dirname(path))]) == target:
            raise UncopyableError(f"{name!a} is a link to a folder that it is in")


def _is_listable(name: str) -> bool:
    return is_sendable(name) and not _UNLISTABLE.search(name)
