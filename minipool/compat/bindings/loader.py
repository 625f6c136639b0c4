"""Imports HTCondor's own package of this module's name, and points it at a minipool.

`condor-shims` copies this file as htcondor.py and htcondor2.py, and adds the call of `load`. Jobs
inherit it through PYTHONPATH, so the import needs neither a pool nor minipool's files.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

_PACKAGE = "_minipool_bindings"
_REQUIREMENTS = {"htcondor": "'htcondor<25'", "htcondor2": "'htcondor>=24'"}


def load(name: str, folder: str, server: list[str]) -> None:
    """`folder` holds the adapter, and `server` is the command that answers its calls."""
    wheel = _run(_find_wheel(name))
    if os.path.exists(init := os.path.join(folder, "__init__.py")):
        if _PACKAGE not in sys.modules and (spec := spec_from_file_location(_PACKAGE, init)):
            _run(spec)
        import_module(f"{_PACKAGE}.adapter").adapt(wheel, server)
        return

    def refuse(*_: object, **__: object) -> None:
        raise wheel.HTCondorException(
            f"minipool is not in {folder} on this host. Run `minipool condor-shims` again here."
        )

    wheel.Schedd.__init__ = wheel.Collector.__init__ = refuse


def _find_wheel(name: str) -> ModuleSpec:
    for entry in sys.path:
        spec = PathFinder.find_spec(name, [entry])
        if spec and spec.origin and spec.submodule_search_locations:  # a copy of this is no package
            return spec
    fix = f"{sys.executable} -m pip install {_REQUIREMENTS[name]}"
    raise ModuleNotFoundError(f"No module named {name!r}. Install it with: {fix}", name=name)


def _run(spec: ModuleSpec) -> ModuleType:
    module = sys.modules[spec.name] = module_from_spec(spec)
    assert spec.loader
    spec.loader.exec_module(module)
    return module
