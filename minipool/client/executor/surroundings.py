"""What a call sees of its caller: folder, environment, `sys.path`, `sys.argv` and own modules."""

import os
import pickle
import sys
from functools import cached_property

from minipool.executor.own_modules import Sources, imported_sources

_SET_BY_POOL = ("_CONDOR_", "MINIPOOL_", "CUDA_VISIBLE_DEVICES")
# The environment as a plain dict, which is compared in a fiftieth of the time.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


class Surroundings:
    """This program's, as they are now."""

    def __init__(self) -> None:
        self.folder, self.variables = os.getcwd(), dict(os.environ)
        self._environment, self._path = _environment.copy(), sys.path.copy()
        self._modules, self._argv = len(sys.modules), sys.argv.copy()
        has_managers = "multiprocessing.managers" in sys.modules  # whose proxies need its key
        self._key = has_managers and bytes(sys.modules["multiprocessing"].current_process().authkey)

    @cached_property
    def _sources(self) -> Sources:
        return imported_sources()

    def are_current(self) -> bool:
        return (
            self._environment == _environment
            and self._path == sys.path
            and self._argv == sys.argv
            and self._modules == len(sys.modules)
            and self.folder == os.getcwd()
        )

    def change_from(self, old: "Surroundings", is_new: bool, with_sources: bool) -> bytes:
        """For `Runner.change`. A runner that `is_new` has only the folder and variables."""
        variables = {
            name: self.variables.get(name)
            for name in old.variables.keys() | self.variables.keys()
            if old.variables.get(name) != self.variables.get(name)
            and not name.startswith(_SET_BY_POOL)
        }
        known = old._sources if with_sources and not is_new else {}
        wanted = self._sources if with_sources else {}
        sources = {name: each for name, each in wanted.items() if known.get(name) != each}
        folder = None if self.folder == old.folder else self.folder
        path = self._path if is_new or self._path != old._path else None
        return pickle.dumps((folder, variables, path, sources, self._argv, self._key))
