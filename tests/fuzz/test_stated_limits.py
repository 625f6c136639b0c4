"""docs/limits.md tells the truth, and input past its limits is refused within bounds."""

import pkgutil
import re
import subprocess
import sys

from tests.fuzz.bound_cases import BOUNDS
from tests.fuzz.limit_cases import CASES, SLOW
from tests.harness import REPOSITORY

PAGE = (REPOSITORY / "docs/limits.md").read_text()
ROW = re.compile(r"^\|[^|]+\| ([\d,.]+) ?([KMG]B)? \|.* `([\w.]+)` \|$", re.MULTILINE)
UNITS = {"": 1, "KB": 2**10, "MB": 2**20, "GB": 2**30}


def test_every_value_on_the_page_is_that_of_its_constant():
    rows = ROW.findall(PAGE)
    assert len(rows) == PAGE.count("` |\n")
    stated = {name: float(number.replace(",", "")) * UNITS[unit] for number, unit, name in rows}
    assert stated == {name: pkgutil.resolve_name(f"minipool.{name}") for name in stated}


def test_every_row_has_a_trial():
    """Those of the last table are in bound_cases.py, and `make test-limits` runs them."""
    refused, _, others = PAGE.partition("## Other")
    assert {name for *_, name in ROW.findall(refused)} == CASES.keys()
    assert {name for *_, name in ROW.findall(others)} == BOUNDS.keys()


def test_input_past_each_limit_is_refused_under_a_cap_on_memory_and_time():
    command = [sys.executable, "-m", "tests.fuzz.limit_cases", *sorted(CASES.keys() - SLOW)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
