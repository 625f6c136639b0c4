"""Every path and dotted name that the docs mention exists, so a move cannot leave them behind."""

import pkgutil
import re

import pytest

from tests.harness import REPOSITORY

# The changelog also names what is gone.
PAGES = sorted(
    {*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")} - {REPOSITORY / "CHANGELOG.md"}
)
PACKAGE = REPOSITORY / "minipool"
FOLDERS = "benchmarks|deploy|docs|examples|minipool|tests"
PATH_IN_THE_REPOSITORY = re.compile(rf"(?<![\w./~$-])(?:{FOLDERS})/[\w./*-]*[\w/]")
PATH_IN_THE_PACKAGE = re.compile(r"`(\w+/[\w/]*\.py)`")
DOTTED_NAME = re.compile(r"(?<![\w./-])(?:minipool|tests|benchmarks)(?:\.\w+)+(?![\w/-])")
NAME_IN_A_FILE = re.compile(r"`([\w.]+)(?:\(\))?`\s+in\s+`([\w/]+\.py)`")


def locate(path):
    return [*REPOSITORY.glob(path), *PACKAGE.glob(path)]


def is_importable(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def is_in_file(name, path):
    words = {word for file in locate(path) for word in re.findall(r"\w+", file.read_text())}
    return set(name.split(".")) <= words


def missing_from(text):
    paths = PATH_IN_THE_REPOSITORY.findall(text) + PATH_IN_THE_PACKAGE.findall(text)
    return {
        *(path for path in paths if not locate(path)),
        *(name for name in DOTTED_NAME.findall(text) if not is_importable(name)),
        *(name for name, path in NAME_IN_A_FILE.findall(text) if not is_in_file(name, path)),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_what_a_page_names_exists(page):
    assert missing_from(page.read_text()) == set()


def test_each_kind_of_stale_name_is_found():
    text = "`tests/gone.py`, `cli/gone.py`, `minipool.gone`, and `Gone` in `tests/harness.py`"
    assert missing_from(text) == {"tests/gone.py", "cli/gone.py", "minipool.gone", "Gone"}
    assert missing_from("`minipool.Pool.start`, and `Site` in `tests/harness.py`") == set()
