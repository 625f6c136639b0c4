"""Carries the caller's own modules to a node that does not have its files.

The node's copy of a module, where it has one, always comes first.
"""

import contextlib
import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# By module name: its file, and its source. A namespace package has an empty one.
Sources = dict[str, tuple[str, bytes]]

_INSTALLED = ("/site-packages/", "/dist-packages/", os.path.dirname(os.__file__) + "/")


def imported_sources() -> Sources:
    """Those of the Python modules that this program has imported and that are not installed."""
    sources = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("__main__", "minipool") or type(module) is not ModuleType:
            continue
        spec = vars(module).get("__spec__")
        if spec is None:
            continue
        if spec.origin is None and spec.submodule_search_locations:
            sources[name] = (f"{name.replace('.', '/')}/__init__.py", b"")
        elif (path := spec.origin or "").endswith(".py") and not any(p in path for p in _INSTALLED):
            with contextlib.suppress(OSError):
                sources[name] = (path, _source(path, os.stat(path).st_ctime_ns))
    return sources


@functools.lru_cache(maxsize=4096)
def _source(path: str, changed: int) -> bytes:
    """Read again only when the file has `changed`, as after an edit and a reload."""
    with open(path, "rb") as file:
        return file.read()


class SourceImporter:
    """Imports the caller's modules from their sources. It goes last in `sys.meta_path`."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        file = self._sources[name][0]
        folders: list[str] | None = [] if file.endswith("/__init__.py") else None
        return importlib.util.spec_from_file_location(
            name,
            file,
            loader=self,  # type: ignore[arg-type]  # importlib.abc is slow to import
            submodule_search_locations=folders,
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file, source = self._sources[module.__name__]
        exec(compile(source, file, "exec"), vars(module))
