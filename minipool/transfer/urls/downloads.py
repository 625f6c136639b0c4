"""Fetches a sandbox's inputs that are URLs, once the others have arrived from the head."""

import contextlib
import errno
import os
import stat

from minipool.protocol.job_ad import urls
from minipool.protocol.job_ad.plan import Item
from minipool.system.rights import acting_as
from minipool.transfer.catalog import FileCatalog, fingerprint
from minipool.transfer.urls import helper
from minipool.transfer.urls.request import Copy
from minipool.transfer.wire import TransferError, summary


async def download(catalog: FileCatalog, items: list[Item]) -> int:
    """Adds the files to the catalog, so that they are no outputs, and returns their size."""
    site, sources = catalog.site, _sources(catalog, items)
    with acting_as(site.user):
        for name in sources:
            with contextlib.suppress(OSError):
                os.unlink(catalog.path(name))  # what a dead mover had begun
        before = set(os.listdir(site.directory)) - sources.keys()
    copies = [Copy(url, catalog.path(name)) for name, url in sources.items()]
    if problems := await helper.transfer(site, copies, upload=False):
        raise summary(problems)
    with acting_as(site.user):
        for item in (each for each in items if each.executable):
            os.chmod(catalog.path(item.name), 0o755)
        # A plug-in may fetch a folder, or unpack an archive.
        return sum(_record(catalog, name) for name in set(os.listdir(site.directory)) - before)


def _sources(catalog: FileCatalog, items: list[Item]) -> dict[str, str]:
    """The URL for each name. Refuses one that would replace another input."""
    taken = {name.partition("/")[0] for name in catalog.inputs}
    sources: dict[str, str] = {}
    for url, name, _ in items:
        if not name:
            raise TransferError(errno.EINVAL, f"{urls.shown(url)} does not end in a file's name")
        if name in taken or sources.setdefault(name, url) != url:
            clash = f"{urls.shown(url)} and another input both arrive as {name}"
            raise TransferError(errno.EEXIST, f"{clash}; rename one")
    return sources


def _record(catalog: FileCatalog, name: str) -> int:
    catalog.inputs[name] = fingerprint(status := os.lstat(catalog.path(name)))
    if not stat.S_ISDIR(status.st_mode):
        return status.st_size
    return sum(_record(catalog, f"{name}/{each}") for each in os.listdir(catalog.path(name)))
