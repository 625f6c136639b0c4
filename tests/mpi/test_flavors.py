"""Which MPI a program or a Python has, from crafted files."""

import struct

import pytest

from minipool.mpi import flavor, pythons

LC_LOAD_DYLIB, LC_RPATH, LC_UUID = 0xC, 0x8000001C, 0x1B


def mach_o(library, rpath):
    def command(kind, fixed, text):
        text = text.encode().ljust(len(text) // 8 * 8 + 8, b"\0")
        return struct.pack("<III", kind, fixed + len(text), fixed).ljust(fixed, b"\0") + text

    commands = struct.pack("<II16x", LC_UUID, 24) + command(LC_LOAD_DYLIB, 24, library)
    commands += command(LC_RPATH, 16, rpath)
    return struct.pack("<8I", 0xFEEDFACF, 0x100000C, 0, 2, 3, len(commands), 0, 0) + commands


def universal(thin):
    return struct.pack(">7I", 0xCAFEBABE, 1, 0x100000C, 0, 4096, len(thin), 12).ljust(4096) + thin


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(2000))


@pytest.mark.parametrize("pack", [bytes, universal])
@pytest.mark.parametrize(
    ("library", "expected"),
    [("libmpi.40.dylib", "openmpi"), ("libmpi.12.dylib", "mpich"), ("libz.1.dylib", None)],
)
def test_a_mach_o_program_shows_its_mpi_and_where_that_is(tmp_path, pack, library, expected):
    make(tmp_path, f"mpi/lib/{library}")
    (tmp_path / "job").write_bytes(pack(mach_o(f"@rpath/{library}", "@loader_path/mpi/lib")))
    found = flavor.detect("job", [], str(tmp_path), {})
    assert found == (expected and (expected, [f"{tmp_path}/mpi/lib/.."], True))


def test_a_mach_o_program_that_is_cut_short_shows_nothing(tmp_path):
    whole = universal(mach_o("/opt/homebrew/lib/libmpi.40.dylib", "/lib"))
    for size in (0, 4, 20, 4100, 4130, 4160):
        (tmp_path / "job").write_bytes(whole[:size])
        assert flavor.detect("job", [], str(tmp_path), {}) is None


@pytest.mark.parametrize(
    ("library", "expected"), [("libmpi.so.40", "openmpi"), ("libmpi.so.12", "mpich")]
)
def test_condas_mpi_is_found_from_wherever_its_python_is_reached(tmp_path, library, expected):
    make(tmp_path, "conda/bin/python3.14", "conda/conda-meta/history", f"conda/lib/{library}")
    make(tmp_path, "venv/bin/activate", "links/other")
    (tmp_path / "venv/pyvenv.cfg").write_text(
        f"home = {tmp_path}/conda/bin\ninclude-system-site-packages = true\n"
    )
    for python in ("conda/bin/python", "venv/bin/python", "links/python"):
        (tmp_path / python).symlink_to(tmp_path / "conda/bin/python3.14")
        command = ["-u", "HOME", "A=1", str(tmp_path / python), "-c", "import mpi4py"]
        found = flavor.detect("/usr/bin/env", command, "/", {})
        assert found == (expected, [f"{tmp_path}/conda/lib/..", "/usr"], True), python


@pytest.mark.parametrize(
    ("files", "venv", "command"),
    [
        (["lib/python3.12/site-packages/pip/x"], "", "{0}/bin/python3.12 -m pip install mpich"),
        (["conda-meta/history"], None, "conda install -p {0} -c conda-forge mpich"),
        ([], "uv = 0.9\n", "uv pip install --python {0}/bin/python3.12 mpich"),
        ([], "", "{0}/bin/python3.12 -m ensurepip && {0}/bin/python3.12 -m pip install mpich"),
    ],
)
def test_the_command_that_installs_an_mpi_suits_the_python(tmp_path, files, venv, command):
    make(tmp_path, "bin/python3.12", *files)
    if venv is not None:
        settings = f"home = /usr/bin\ninclude-system-site-packages = false\n{venv}"
        (tmp_path / "pyvenv.cfg").write_text(settings)
    python = pythons.Python(f"{tmp_path}/bin/python3.12", {"PATH": str(tmp_path)})
    assert python.install_command() == command.format(tmp_path)
