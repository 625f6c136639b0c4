"""A pool that lasts as long as the program that started it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from minipool.errors import MinipoolError
from minipool.languages.config.snapshot import settings_text
from minipool.membership.provision import make_folders
from minipool.membership.starting import start_pool
from minipool.membership.stopping import stop_pool
from minipool.system.home import Home
from minipool.system.layout import PoolLayout

File: TypeAlias = str | os.PathLike[str]
Settings: TypeAlias = File | Sequence[File] | Mapping[str, object]


def start_throwaway(
    nodes: int | None,
    cpus: int | None,
    memory: int | None,
    config: Settings | None,
    root: File | None,
) -> tuple[Home, Callable[[], None]]:
    """The pool's home, and what stops it. It also stops if this process is killed."""
    for name, value, least in (("nodes", nodes, 0), ("cpus", cpus, 1), ("memory", memory, 1)):
        if value is not None and value < least:
            raise MinipoolError(f"{name} must be at least {least}, not {value}.")
    home = Home(tempfile.mkdtemp(prefix="minipool-") if root is None else root)
    stop_pipe, held_end = os.pipe()
    owner, started = os.getpid(), False

    def stop() -> None:
        if os.getpid() != owner:  # a forked child's exit is not the end of the pool
            return
        if started:
            stop_pool(home)
        os.close(held_end)
        if root is None:
            shutil.rmtree(home.root, ignore_errors=True)

    finalizer = weakref.finalize(home, stop)
    try:
        start_pool(home, PoolLayout(nodes, cpus, memory, _files(home, config)), stop_pipe)
        started = True
    except BaseException:
        finalizer()
        raise
    finally:
        os.close(stop_pipe)
    return home, finalizer


def _files(home: Home, config: Settings | None) -> tuple[str, ...]:
    if isinstance(config, Mapping):
        make_folders(home)
        file = home.root / "config" / "given.conf"
        file.write_text(settings_text(config), encoding="utf-8")
        return (str(file),)
    files = [config] if isinstance(config, str | os.PathLike) else config or ()
    return tuple(map(os.path.abspath, files))
