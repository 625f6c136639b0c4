"""Every command and Python snippet in the README, the tutorial and the Python page really runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from minipool.cli.main import COMMANDS, minipool
from tests.harness import EXAMPLES, MINIPOOL, REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])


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


def test_the_readme_and_the_answer_that_it_shows(site):
    (site.folder / "examples").symlink_to(EXAMPLES)
    output = run(site, "sh", "-ec", "".join(blocks("README.md", "sh")))
    expected = ["rank 3 of 4", "rank 1 of 2", "pi is approximately 3.14159265"]
    assert [text for text in expected if text not in output] == []
    [shown] = blocks("README.md", "console")
    command, _, answer = shown.removeprefix("$ ").partition("\n")
    assert command.startswith("minipool why")
    assert run(site, "sh", "-ec", command) == answer


def test_the_tutorial(site):
    output = run(site, "sh", "-ec", "".join(blocks("docs/tutorial.md", "sh")))
    expected = ["\n49\n", "request_memory", "made it", "[0, 1, 2, 3]", "not yet"]
    assert [text for text in expected if text not in output] == []


@pytest.mark.parametrize(
    "code",
    blocks("README.md", "python") + blocks("docs/python.md", "python"),
    ids=lambda code: code.split()[-1],
)
def test_the_python(site, code):
    runner = ["-m", "pytest"] if "def test_" in code else []
    run(site, sys.executable, *runner, site.write("test_snippet.py", code))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_every_page_of_the_manual_is_listed(index):
    text = (REPOSITORY / index).read_text()
    names = {page.name for page in PAGES} - {"README.md"}
    assert [name for name in names if not re.search(rf"[(/]{name}\)", text)] == []


def _with_subcommands(words, command):
    yield words, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from _with_subcommands([*words, name], inner)


def test_every_command_has_help_and_is_completed(site):
    names = re.findall(
        r"^  ([a-z][\w-]*) ", site.cli("--help").stdout.partition("Options:")[2], re.MULTILINE
    )
    assert names == list(COMMANDS)
    for name in names:
        for words, command in _with_subcommands([name], minipool.get_command(None, name)):
            shown = CliRunner().invoke(minipool, [*words, "--help"])
            assert shown.exit_code == 0 and command.help, words
            assert command.help.split("\n")[0] in shown.stdout, words
    asking = {"_MINIPOOL_COMPLETE": "bash_complete", "COMP_WORDS": "minipool ", "COMP_CWORD": "1"}
    assert site.cli(env=site.env | asking).stdout.split() == [f"plain,{name}" for name in names]
    asking["COMP_WORDS"] = "minipool su"
    assert site.cli(env=site.env | asking).stdout.split() == ["plain,submit", "plain,suspend"]
