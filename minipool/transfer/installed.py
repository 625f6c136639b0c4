"""Lets a sandboxed job run the node's own copy of a program that cannot leave its folder."""

import contextlib
import filecmp
import functools
import os
from pathlib import Path

from minipool.mpi.binaries import read_links
from minipool.protocol.job_ad import plan
from minipool.protocol.transfer import Site


def link_programs(site: Site) -> None:
    """Replaces each such program in the sandbox with a link. Call it with the job's rights."""
    for item in plan.inputs(site.ad):
        copy = os.path.join(site.directory, item.name)
        with contextlib.suppress(OSError):  # the node does not have it
            if (
                item.executable
                and os.access(item.path, os.X_OK, effective_ids=True)
                and _needs_its_folder(item.path, copy, site.ad["Iwd"])
                and filecmp.cmp(item.path, copy, shallow=False)
            ):
                os.symlink(item.path, draft := f"{site.directory}/.minipool-link")
                os.rename(draft, copy)


def _needs_its_folder(path: str, copy: str, iwd: str) -> bool:
    """Whether it is installed in some bin folder, or has libraries that its copy would not find."""
    prefix, folder = os.path.split(os.path.dirname(path))
    # The scripts of the job's own project look for its inputs beside themselves.
    if folder == "bin" and not Path(iwd).resolve().is_relative_to(Path(prefix).resolve()):
        return True
    found = _libraries_found(path, os.stat(path).st_ctime_ns)
    return bool(found and found - _libraries_found(copy, os.stat(copy).st_ctime_ns))


@functools.lru_cache
def _libraries_found(path: str, changed: int) -> set[str]:
    """Remembered for each `changed`, since a sweep sends one program many times."""
    names, folders = read_links(path)
    return {name for name in names for folder in folders if os.path.exists(f"{folder}/{name}")}
