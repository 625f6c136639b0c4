"""Lets a sandboxed job run the node's own copy of a program that cannot leave its folder."""

import contextlib
import filecmp
import functools
import os

from minipool.mpi.binaries import read_links
from minipool.protocol.job_ad import plan
from minipool.protocol.transfer import Site


def link_programs(site: Site, inputs: list[plan.Item]) -> None:
    """Replaces each such program in the sandbox with a link. Call it with the job's rights."""
    for item in (each for each in inputs if each.executable):
        copy = os.path.join(site.directory, item.name)
        with contextlib.suppress(OSError):  # the node does not have it
            if (
                os.access(item.path, os.X_OK, effective_ids=True)
                and _needs_its_folder(item.path, copy, site.ad["Iwd"])
                and filecmp.cmp(item.path, copy, shallow=False)
            ):
                os.symlink(item.path, draft := f"{site.directory}/.minipool-link")
                os.rename(draft, copy)


def _needs_its_folder(path: str, copy: str, iwd: str) -> bool:
    """Whether it is installed in some bin folder, or has libraries that its copy would not find."""
    if _is_in_bin(path, iwd):
        return True
    found = _libraries_found(path, os.stat(path).st_ctime_ns)
    return bool(found and found - _libraries_found(copy, os.stat(copy).st_ctime_ns))


@functools.lru_cache
def _is_in_bin(path: str, iwd: str) -> bool:
    """Whether it is in a bin folder but the job's own, whose scripts need the job's inputs."""
    prefix, folder = os.path.split(os.path.dirname(path))
    real = os.path.realpath
    return folder == "bin" and not f"{real(iwd)}/".startswith(os.path.join(real(prefix), ""))


@functools.lru_cache
def _libraries_found(path: str, changed: int) -> set[str]:
    """The libraries that a program's own search path finds. Cached for each `changed`."""
    names, folders = read_links(path)
    return {name for name in names for folder in folders if os.path.exists(f"{folder}/{name}")}
