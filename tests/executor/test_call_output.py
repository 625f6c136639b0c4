"""A call's result arrives whatever the function has done to `sys.stdout`."""

import pickle
import subprocess
import sys

import pytest

from minipool.executor.results import split_results


@pytest.mark.parametrize(
    "code",
    [
        "with open(os.devnull, 'w') as sys.stdout: print('to a log')",
        "sys.stdout.close()",
        "sys.stdout = None",
    ],
)
def test_a_result_outlives_a_closed_stdout(code):
    call = pickle.dumps((exec, (f"import os, sys\nprint('before')\n{code}", {}), {}))
    done = subprocess.run(
        [sys.executable, "-m", "minipool.executor.call", "marker"],
        input=pickle.dumps(([], {}, call)),
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    (printed, outcome), (later, _) = split_results(b"marker", done.stdout)
    _, result, error = pickle.loads(outcome)
    assert (printed + later, pickle.loads(result), error) == (b"before\n", None, None)
