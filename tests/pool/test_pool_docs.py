"""Every command and Python snippet in the README, the tutorial and the Python page really runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import EXAMPLES, MINIPOOL, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    text = (REPOSITORY / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(site, *argv):
    env = site.env | {"PATH": f"{Path(MINIPOOL).parent}:{site.env['PATH']}"}
    done = subprocess.run(
        argv, cwd=site.folder, env=env, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", ["rank 3 of 4", "rank 1 of 2", "pi is approximately 3.14159265"]),
        ("docs/tutorial.md", ["\n49\n", "request_memory", "made it", "[0, 1, 2, 3]", "not yet"]),
    ],
)
def test_the_commands(site, page, expected):
    (site.folder / "examples").symlink_to(EXAMPLES)
    output = run(site, "sh", "-ec", "".join(blocks(page, "sh")))
    assert [text for text in expected if text not in output] == []


@pytest.mark.parametrize(
    "code",
    blocks("README.md", "python") + blocks("docs/python.md", "python"),
    ids=lambda code: code.split()[-1],
)
def test_the_python(site, code):
    runner = ["-m", "pytest"] if "def test_" in code else []
    run(site, sys.executable, *runner, site.write("test_snippet.py", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_command_has_help_and_is_completed(site):
    names = re.findall(
        r"^  ([a-z][\w-]*) ", site.cli("--help").stdout.partition("Options:")[2], re.MULTILINE
    )
    assert {"up", "submit", "why", "continue"} <= set(names)
    asking = {"_MINIPOOL_COMPLETE": "bash_complete", "COMP_WORDS": "minipool su", "COMP_CWORD": "1"}
    assert site.cli(env=site.env | asking).stdout.split() == ["plain,submit", "plain,suspend"]
