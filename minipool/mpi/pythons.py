"""Finds the MPI library that a Python's mpi4py would load, and says how to install one.

It only looks at files, so it serves for any Python, and is quick enough for `up`.
"""

import glob
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping

from minipool.system.files import peek

_NAMES = (
    ("libmpi.dylib", "libmpi.12.dylib", "libmpi.40.dylib")
    if sys.platform == "darwin"
    else ("libmpi.so", "libmpi.so.12", "libmpi.so.40")
)
_SYSTEM_FOLDERS = (
    "/usr/local/lib",
    "/opt/homebrew/lib",
    "/opt/local/lib",
    f"/usr/lib/{os.uname().machine}-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
)
_LEAST_LIBRARY_BYTES = 1024  # a wheel's libmpi.so is a line of text for the linker


def _text(path: str) -> str:
    return os.fsdecode(peek(path))


def library_path(environment: Mapping[str, str]) -> list[str]:
    """The folders that the environment has the dynamic loader search first."""
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return [folder for name in names for folder in environment.get(name, "").split(":") if folder]


class Python:
    """An interpreter, as it would start with `environment`."""

    def __init__(self, path: str, environment: Mapping[str, str]) -> None:
        self._path = path
        self._environment = environment
        real = os.path.realpath(path)
        version = re.search(r"3\.\d+", os.path.basename(real))
        self._version = version[0] if version else "3"
        own = os.path.dirname(os.path.dirname(path))
        self._venv = dict(re.findall(r"(?m)^(\S+) *= *(.*)$", _text(f"{own}/pyvenv.cfg")))
        self._base = os.path.dirname(self._venv.get("home") or os.path.dirname(real))
        self._prefixes = [own] if self._venv else []
        if self._venv.get("include-system-site-packages", "true") == "true":
            if not environment.get("PYTHONNOUSERSITE"):
                user = f"{environment.get('HOME', '')}/.local"
                self._prefixes.append(environment.get("PYTHONUSERBASE", user))
            self._prefixes.append(self._base)

    def has_mpi4py(self) -> bool:
        return self._find_package("mpi4py") is not None

    def linked_mpi4py(self) -> str | None:
        """mpi4py's extension module, if it was built for one MPI, as conda's is."""
        module = self._find_package("mpi4py/MPI.*.so")
        return module if module and re.search(r"/MPI\.(cpython|pypy|abi3)[^/]*$", module) else None

    def mpi_library(self) -> str | None:
        """The library that mpi4py's wheel would load: beside Python, or else the loader's."""
        if stated := self._environment.get("MPI4PY_LIBMPI"):
            entries = stated.split(":")
            paths = [*entries, *(f"{entry}/{name}" for entry in entries for name in _NAMES)]
        else:
            paths = [f"{p}/lib/{name}" for p in self._prefixes if p != "/usr" for name in _NAMES]
            configured = "\n".join(map(_text, sorted(glob.glob("/etc/ld.so.conf.d/*.conf"))))
            # Conda's Python has its own folder searched, also from a virtual environment.
            folders = [f"{self._base}/lib"] if os.path.isdir(f"{self._base}/conda-meta") else []
            folders += library_path(self._environment)
            folders += [*re.findall(r"(?m)^/\S+", configured), *_SYSTEM_FOLDERS]
            paths += [f"{folder}/{name}" for name in _NAMES for folder in folders]
        found = filter(os.path.isfile, paths)
        return next((path for path in found if os.path.getsize(path) > _LEAST_LIBRARY_BYTES), None)

    def install_command(self) -> str:
        """The shell command that gives it an MPI."""
        unset = "unset MPI4PY_LIBMPI; " if "MPI4PY_LIBMPI" in self._environment else ""
        return unset + self._installer()

    def _installer(self) -> str:
        python = shlex.quote(self._path)
        managed = os.path.exists(f"{self._base}/lib/python{self._version}/EXTERNALLY-MANAGED")
        if managed and not self._venv and self._base == "/usr" and shutil.which("apt-get"):
            return "sudo apt-get install openmpi-bin"
        if self._find_package("pip") or self._find_package("pipx_shared.pth"):
            return f"{python} -m pip install mpich"
        if not self._venv and os.path.isdir(f"{self._base}/conda-meta"):
            tool = self._find_command("mamba", "micromamba") or "conda"
            return f"{tool} install -p {shlex.quote(self._base)} -c conda-forge mpich"
        if "uv" in self._venv or self._find_command("uv"):
            return f"uv pip install --python {python} mpich"
        return f"{python} -m ensurepip && {python} -m pip install mpich"

    def _find_command(self, *names: str) -> str | None:
        path = self._environment.get("PATH")
        return next((name for name in names if shutil.which(name, path=path)), None)

    def _find_package(self, pattern: str) -> str | None:
        folders = [glob.escape(each) for each in self._environment.get("PYTHONPATH", "").split(":")]
        for prefix in map(glob.escape, self._prefixes):
            folders += [f"{prefix}/lib*/python{self._version}*/*-packages"]
            folders += [f"{prefix}/local/lib/python{self._version}/dist-packages"]
            folders += [f"{prefix}/lib/python3/dist-packages"]
        found = (path for folder in folders if folder for path in glob.glob(f"{folder}/{pattern}"))
        return next(found, None)


def missing_mpi_fix() -> str | None:
    """The command that gives this very Python an MPI. None if it has one."""
    python = Python(sys.executable, os.environ)
    return None if python.linked_mpi4py() or python.mpi_library() else python.install_command()
