"""Picks out the outputs that go to URLs, while the others are sent home, and then uploads them."""

import os
import posixpath
from collections.abc import Callable
from itertools import chain
from urllib.parse import quote

from minipool.protocol.codes import NULL_FILE, Transferred
from minipool.protocol.job_ad import plan, urls
from minipool.protocol.transfer import Site
from minipool.system.rights import acting_as
from minipool.transfer.conflicts import label_of
from minipool.transfer.names import beside
from minipool.transfer.urls import helper
from minipool.transfer.urls.request import Copy
from minipool.transfer.wire import TransferError, listing


class Uploads:
    def __init__(self, site: Site, on_problem: Callable[[TransferError], None]) -> None:
        self._site, self._on_problem = site, on_problem
        self._destination = site.ad.get("OutputDestination")
        self._remaps = plan.remaps_by_arrival(site.ad)
        self._paths: dict[str, str] = {}  # by URL
        # A URL holds one file, and a gang's folders cannot see what the others have.
        self._is_shared = site.run.node > 0 and site.ad.get("OutputUrlsPerNode") is not True

    def url_of(self, name: str) -> str | None:
        """Where the output of this name goes, or None if that is home."""
        for ancestor in plan.with_parents(name):
            if target := self._remaps.get(ancestor):
                rest = name.removeprefix(ancestor)
                if not urls.is_url(target):
                    path = plan.remapped(ancestor, target) + rest
                    return None if target == NULL_FILE else self._in_destination(path)
                is_folder = not urls.file_name(target)
                return _extended(target, f"/{posixpath.basename(ancestor)}" * is_folder + rest)
        return self._in_destination(name)

    def take(self, path: str, name: str) -> bool:
        """Notes a file for upload. False if it is to come home instead."""
        if url := self.url_of(name):
            self._add(path, url, Transferred.CONFLICT)
        return bool(url)

    def take_streams(self, restored: bool) -> None:
        """Under OutputDestination, notes stdout and stderr, if this sandbox has all of them."""
        ad = self._site.ad
        for name, path in plan.streams(ad).items():
            given = ad.get("SUBMIT_Out" if name == plan.STDOUT else "SUBMIT_Err") or path
            if not (url := self._in_destination(last := posixpath.basename(given))):
                return
            if not (restored or plan.is_gang(ad)):
                self._add(f"{self._site.directory}/{name}", url, Transferred.NOTE)
            elif not self._site.run.node:
                why = "started again from a checkpoint" if restored else "is a gang"
                self._tell(Transferred.NOTE, f"{last} is at home only, because the job {why}")

    async def send(self) -> int:
        """Uploads the files that were taken, and returns their size."""
        copies = [Copy(url, path) for url, path in self._paths.items()]
        if not copies:
            return 0
        with acting_as(self._site.user):  # a plug-in may move them
            size = sum(os.path.getsize(copy.path) for copy in copies if os.path.exists(copy.path))
        if problems := await helper.transfer(self._site, copies, upload=True):
            for problem in problems:
                self._on_problem(problem)
            return 0
        if self._is_shared:
            names = listing([urls.shown(copy.url) for copy in copies])
            node = self._site.run.node
            self._tell(Transferred.NOTE, f"Node {node} has a folder of its own, and sent {names}")
        return size

    def _add(self, path: str, url: str, if_taken: int) -> None:
        """Where another file has the URL, this one goes beside it, as it would at home."""
        label = label_of(self._site.run, nodes=1 + plan.is_gang(self._site.ad))
        others = (_extended(url, suffix) for suffix in beside("", label))
        first = next(others) if self._is_shared else url
        free = next(
            each for each in chain([first], others) if self._paths.setdefault(each, path) == path
        )
        if free != first:
            text = f"Two outputs go to {urls.shown(url)}, so the second is {urls.shown(free)}"
            self._tell(if_taken, text)

    def _tell(self, kind: int, text: str) -> None:
        self._on_problem(TransferError(kind, text))

    def _in_destination(self, name: str) -> str | None:
        return _extended(self._destination, "/" + name.lstrip("/")) if self._destination else None


def _extended(url: str, more: str) -> str:
    """Plug-ins get a name as it is, as under HTCondor."""
    is_escaped = urls.scheme(url) in urls.BUILT_IN
    return urls.extended(url, quote(os.fsencode(more)) if is_escaped else more)
