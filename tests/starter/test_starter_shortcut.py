"""Python's multiprocessing, and so Parsl, once failed in any pool whose home had a long path."""

import os
import sys

from tests.harness import Site

PROGRAM = """
import multiprocessing, os
multiprocessing.Manager().shutdown()
tmpdir = os.environ["TMPDIR"]
print(tmpdir, os.path.samefile(tmpdir, os.environ["_CONDOR_SCRATCH_DIR"]))
"""


def test_a_unix_socket_fits_in_tmpdir_and_nothing_is_left_in_tmp(tmp_path):
    site = Site(tmp_path / ("long" * 30), tmp_path)
    site.cli("up")
    try:
        said = site.cli("run", "--", sys.executable, site.write("p.py", PROGRAM), env=bare(site))
    finally:
        site.cli("down")
    tmpdir, is_scratch = said.stdout.split()
    assert is_scratch == "True"
    assert not os.path.lexists(tmpdir.partition("/x/")[0])


def bare(site):
    return {name: value for name, value in site.env.items() if name != "TMPDIR"}
