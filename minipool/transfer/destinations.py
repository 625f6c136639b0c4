"""Where a job's outputs go on the submit side. A name that its ad does not allow is refused."""

import errno
import os
import stat

from minipool.protocol.codes import NULL_FILE
from minipool.protocol.grant import FileGrant
from minipool.protocol.job_ad import plan
from minipool.protocol.message import Ad
from minipool.transfer.conflicts import Replacing
from minipool.transfer.files import not_regular
from minipool.transfer.unpacker import Target


class Destinations:
    """Says where each output goes. It is a `Place`, to be called with the owner's rights."""

    def __init__(self, ad: Ad) -> None:
        self._ad = ad
        self._streams = plan.streams(ad)
        remaps = plan.remaps_by_arrival(ad).items()
        self._remaps = {name: path for name, path in remaps if not plan.is_uploaded(ad, path)}
        self._replacing = replacing(ad)
        if plan.is_spooled(ad) and not plan.copies_folder(ad):
            self._replacing = Replacing.ANY  # an area holds nothing but earlier attempts' files
        entries = plan.listed(ad, "TransferOutput")
        self._listed = None if entries is None else {plan.arrival_name(ad, e) for e in entries}

    def __call__(self, name: str) -> Target | None:
        if name in self._streams:
            return named_target(self._streams[name])
        with_parents = plan.with_parents(name)
        if not self._allows(with_parents):
            raise OSError(errno.EACCES, "it is not among the job's outputs")
        for ancestor in with_parents:
            if ancestor in self._remaps:
                path = plan.in_iwd(self._ad, plan.remapped(ancestor, self._remaps[ancestor]))
                return remapped_target(path, name.removeprefix(ancestor))
        return Target(plan.in_iwd(self._ad, name), len(with_parents) > 1, replacing=self._replacing)

    def _allows(self, with_parents: list[str]) -> bool:
        if self._listed is None:
            return len(with_parents) == 1 or plan.has_nested_output(self._ad)
        return "" in self._listed or not self._listed.isdisjoint(with_parents)


def replacing(ad: Ad) -> Replacing:
    """What an output that comes back under its own name may replace."""
    if plan.copies_folder(ad):
        return Replacing.NOTHING
    # In its own folder, such a job might have appended to the file that is there.
    return Replacing.BACKING_UP if plan.expects_to_run_in_place(ad) else Replacing.BACKING_UP_EDITS


def written_meanwhile(grant: FileGrant) -> list[str]:
    """The files that no output may replace: the job's log, and its appended streams."""
    ad = grant.ad
    paths = [plan.streams(ad)[name] for name in plan.appended(ad, bool(grant.checkpoint))]
    paths = [path for path in paths if os.path.isfile(path) and os.path.getsize(path)]
    if isinstance(log := ad.get("UserLog"), str):
        paths.append(plan.in_iwd(ad, log))
    return paths


def remapped_target(path: str, rest: str) -> Target | None:
    """Where an output that is remapped to `path` goes, or with `rest` something inside it."""
    if path == NULL_FILE:
        return None
    return Target(path + rest) if rest else named_target(path)


def named_target(path: str) -> Target:
    """A path that the user wrote: a link there is followed, and a file there keeps its mode."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            path = os.path.realpath(path)
            mode = os.stat(path).st_mode
    except FileNotFoundError:
        return Target(path)
    if stat.S_ISREG(mode):
        return Target(path, make_parents=False, mode=mode)
    if stat.S_ISDIR(mode):
        return Target(path)
    raise not_regular(path)
