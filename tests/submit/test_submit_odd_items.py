"""Queue statements that cannot be read are refused with their cause."""

import os
import subprocess
import sys

import pytest

from minipool.errors import SubmitError
from tests.submit.helpers import build


@pytest.mark.parametrize(
    "statement", ["queue +a, MY.a in (1, 2)", "queue from table (\nmy.a,+A\n1,2\n)"]
)
def test_both_spellings_of_an_attribute_are_one_variable(statement):
    with pytest.raises(SubmitError, match="is named twice"):
        build(statement)


def test_a_pattern_too_deep_to_follow(tmp_path):
    with pytest.raises(SubmitError, match="too many levels"):
        build("queue x matching " + "*/" * 5000, cwd=tmp_path)


def test_items_from_a_closed_standard_input():
    code = "import os, tests.submit.helpers as h; os.close(0); h.build('queue x from -')"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"SubmitError: job.sub:2: queue: cannot read standard input" in run.stderr
