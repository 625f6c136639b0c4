"""The node's cache of unpacked images. Each belongs to one user, and was unpacked by that user.

An image is a link, named by its key, to a folder beside it. The link is made once the folder is
whole, and its time says when a job last used it.
"""

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Callable

from minipool.protocol.ids import Account

OnUnpacked = Callable[[str | None], None]  # gets the problem, if there was one


def key_of(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


class ImageCache:
    def __init__(self, directory: str, throw_away: Callable[[str], None]) -> None:
        self._directory = directory
        self._throw_away = throw_away
        self._users: Counter[str] = Counter()
        self._unpacking: dict[str, tuple[str, list[OnUnpacked]]] = {}  # its folder, and who waits

    def hold(self, key: str) -> None:
        """Keeps an image in the cache until `release`."""
        self._users[key] += 1

    def release(self, key: str, size: int) -> None:
        self._users -= Counter([key])
        self._trim(size)

    def find(self, key: str) -> str | None:
        """The image's folder, which thereby counts as just used."""
        link = f"{self._directory}/{key}"
        if not os.path.exists(link):
            return None
        os.utime(link, follow_symlinks=False)
        return f"{self._directory}/{os.readlink(link)}"

    def wait_for(self, key: str, on_unpacked: OnUnpacked) -> bool:
        """Whether another run is unpacking it. The callback then follows that run's `end`."""
        if key in self._unpacking:
            self._unpacking[key][1].append(on_unpacked)
        return key in self._unpacking

    def begin(self, key: str, account: Account | None, size: int) -> str:
        """Makes room, and an empty folder that only the account can enter. Raises OSError."""
        os.makedirs(self._directory, exist_ok=True)
        os.chmod(self._directory, 0o711)
        self._trim(size - 1)
        folder = f"{self._directory}/{key}.{os.urandom(4).hex()}"
        os.mkdir(folder, 0o700)
        if account is not None:
            os.chown(folder, account.uid, account.gid)
        self._unpacking[key] = (folder, [])
        return folder

    def end(self, key: str, is_whole: bool, problem: str | None = None) -> None:
        """With neither an image nor a problem, one of those that wait takes over."""
        folder, waiting = self._unpacking.pop(key)
        if is_whole:
            with contextlib.suppress(FileNotFoundError):  # its folder was removed by hand
                os.unlink(f"{self._directory}/{key}")
            os.symlink(os.path.basename(folder), f"{self._directory}/{key}")
        else:
            self._throw_away(folder)
        for on_unpacked in waiting:
            on_unpacked(problem)

    def _trim(self, size: int) -> None:
        """Removes the least recently used images, and what a killed starter left unfinished."""
        with contextlib.suppress(OSError):
            entries = list(os.scandir(self._directory))
            links = [entry for entry in entries if entry.is_symlink()]
            links.sort(key=lambda link: (link.name in self._users, os.lstat(link).st_mtime_ns))
            while len(links) + len(self._unpacking) > size and links:
                if links[0].name in self._users:
                    break
                os.unlink(links.pop(0))
            wanted = {f"{self._directory}/{os.readlink(link)}" for link in links}
            wanted |= {folder for folder, _ in self._unpacking.values()}
            for entry in entries:
                if not entry.is_symlink() and entry.path not in wanted:
                    self._throw_away(entry.path)
