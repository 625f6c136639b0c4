"""A short run of each fuzzer, from a fixed seed."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

RUNS = {"classad": 2000, "submit": 500, "config": 150, "pmi": 5000, "messages": 5000}


@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="atheris is not installed")
@pytest.mark.parametrize("target", RUNS)
def test_nothing_but_a_clean_error(target, tmp_path):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), target]
    options = [f"-runs={RUNS[target]}", "-seed=1"]
    done = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Done" in done.stderr, done.stdout + done.stderr[-4000:]
