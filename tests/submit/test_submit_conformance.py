"""Public submit files, against what condor_submit -dry-run made of them. They are only parsed."""

import json
import os
import shutil

import pytest

from minipool.errors import MinipoolError
from minipool.languages.classad import from_old_syntax, parse
from minipool.languages.classad.plain import tree_to_plain
from minipool.languages.submit.description import read_file
from minipool.languages.submit.preview import preview
from tests.harness import CASES

FOLDER = CASES / "submit"
NAMES = sorted(path.stem for path in FOLDER.glob("*.sub"))
PATHS = ("Cmd", "Iwd", "UserLog")

pytestmark = pytest.mark.skipif(not NAMES, reason="needs submit/ in $MINIPOOL_TEST_CASES")


def meaning(name, value):
    if isinstance(value, dict):
        return tree_to_plain(parse(from_old_syntax(value["expr"])).tree)
    return os.path.normpath(value) if name in PATHS and value else value


@pytest.mark.parametrize("name", NAMES or ["none"])
def test_public_file_agrees_with_htcondor(name, tmp_path):
    answer_text = (FOLDER / f"{name}.expected.json").read_text()
    answer = json.loads(answer_text.replace('"/home/user/submit', f'"{tmp_path}'))
    if (FOLDER / f"{name}.files").exists():
        shutil.copytree(FOLDER / f"{name}.files", tmp_path, dirs_exist_ok=True)

    def build():
        description = read_file(FOLDER / f"{name}.sub")
        return description.build(1, cwd=tmp_path, environ=answer["env"], dry_run=True)

    if "error" in answer:
        with pytest.raises(MinipoolError, match=rf"{name}\.sub:\d+: "):
            build()
        return
    jobs = preview(build())
    assert len(jobs) == answer["count"]
    for job, proc in zip(jobs, answer["procs"], strict=False):
        assert job["args"] == proc.pop("args")
        assert job["env"] == proc.pop("environment")
        wanted = proc.pop("custom") | proc.pop("other") | proc
        if isinstance(wanted["RequestDisk"], dict):
            del wanted["RequestDisk"]
        del wanted["Requirements"]  # minipool adds other clauses; test_submit_resources has them
        got = {key: meaning(key, job["ad"].get(key)) for key in wanted}
        assert got == {key: meaning(key, value) for key, value in wanted.items()}
