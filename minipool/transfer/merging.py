"""A gang's checkpoint as a whole: which of all its parts' files a node gets back. No I/O.

A file that a node wrote outweighs a copy that lay unchanged on another. Where several folders
wrote one name, each gets its own version back, and a folder that had none gets the first.
"""

import posixpath
import stat
from collections.abc import Collection, Sequence

from minipool.checkpoint.manifest import Entry, FileOrigin, Manifest
from minipool.protocol.job_ad.plan import with_parents
from minipool.transfer.wire import FILES

StoredFile = tuple[int, Entry]  # with the node whose part holds it


def restored(
    parts: Sequence[Manifest], nodes: Collection[int], private: list[str]
) -> list[StoredFile]:
    """The files for the folder that `nodes` now work in. No `private` name is another folder's."""
    own = {node if (folder := parts[node].folder) is None else folder for node in nodes}
    chosen = []
    for name, versions in _versions(parts, private).items():
        mine = next((version for version in versions if version[0] in own), None)
        if mine and (len(versions) > 1 or _is_private(name, private)):
            chosen.append(mine)
        elif not _is_private(name, private):
            node, entry = versions[0]
            origin = FileOrigin.UNCHANGED if node in nodes else FileOrigin.BORROWED
            chosen.append((node, entry._replace(origin=origin)))
    # One folder may have had a file where another had a folder.
    files = {entry.name for _, entry in chosen if not stat.S_ISDIR(entry.mode)}
    return [version for version in chosen if files.isdisjoint(with_parents(version[1].name)[1:])]


def conflicts(parts: Sequence[Manifest], private: list[str]) -> list[str]:
    """The names under which folders stored different files."""
    return [
        name.removeprefix(f"{FILES}/")
        for name, versions in _versions(parts, private).items()
        if len({(stat.S_ISDIR(entry.mode), entry.digest) for _, entry in versions}) > 1
        and not _is_private(name, private)
    ]


def _versions(parts: Sequence[Manifest], private: list[str]) -> dict[str, list[StoredFile]]:
    """The stored files that may be restored, by name. A folder comes before what is in it."""
    found: dict[str, list[StoredFile]] = {}
    for part in parts:
        for entry in part.entries:
            if entry.name.partition("/")[0] == FILES:
                found.setdefault(entry.name, []).append((part.node, entry))
    for name, versions in found.items():
        written = [version for version in versions if version[1].origin == FileOrigin.WRITTEN]
        if written and not _is_private(name, private):
            found[name] = written
    return dict(sorted(found.items()))


def _is_private(name: str, private: list[str]) -> bool:
    return any(f"{name}/".startswith(posixpath.join(FILES, each, "")) for each in private)
