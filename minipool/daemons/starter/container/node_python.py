"""Lets the node's own Python run in any image, as Open MPI's stand-ins need.

Its folders are mounted below one of their own, and a script starts it through its own loader.
"""

import functools
import os
import re
import shlex
import sys

from minipool import version
from minipool.system.apptainer import Mount

ROOT = "/.minipool"


def mounts() -> list[Mount]:
    """Call it with the job's rights, since Apptainer fails on a folder that it cannot read."""
    folders = {*map(os.path.dirname, _loaded()), *_module_folders()}
    tops = [f for f in folders if not any(f.startswith(f"{other}/") for other in folders)]
    return [Mount(folder, ROOT + folder) for folder in sorted(tops) if os.access(folder, os.X_OK)]


def script() -> str:
    def search_path(folders: list[str]) -> str:
        return ":".join(ROOT + folder for folder in dict.fromkeys(folders))

    command = [ROOT + os.path.realpath(sys.executable), "-S"]
    if loader := next((path for path in _loaded() if re.search(r"/ld-[^/]*$", path)), None):
        libraries = search_path(list(map(os.path.dirname, _loaded())))
        command = [ROOT + loader, "--library-path", libraries, *command]
    return (
        "#!/bin/sh\nunset LD_PRELOAD\n"
        f"export PYTHONHOME={shlex.quote(ROOT + os.path.realpath(sys.base_prefix))}\n"
        f"export PYTHONPATH={shlex.quote(search_path(_module_folders()))}\n"
        f'exec {shlex.join(command)} "$@"\n'
    )


def _module_folders() -> list[str]:
    folders = [*sys.path, os.path.dirname(os.path.dirname(version.__file__))]
    return [path for path in map(os.path.realpath, folders) if os.path.isdir(path) and path != "/"]


@functools.cache
def _loaded() -> list[str]:
    """This process's program and libraries."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        code = [line.rstrip("\n").split(maxsplit=5) for line in maps if " r-xp " in line]
    return [fields[-1] for fields in code if fields[-1].startswith("/")]
