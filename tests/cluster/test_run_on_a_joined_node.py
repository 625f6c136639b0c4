"""`run` where the job has only a copy of the folder, through the real commands."""

import os
import subprocess

import pytest

from minipool.system.home import login_name
from tests.cluster.test_cluster_joining import head, head_home, invite, other, refusal  # noqa: F401
from tests.harness import MINIPOOL


@pytest.fixture(params=["on the head", "logged in"])
def user(request, head, other):  # noqa: F811
    other().cli("join", invite(head), "--cpus", 2)
    if request.param == "on the head":
        return head
    laptop = other()
    laptop.cli("login", head.cli("user", "add", login_name(), "--token").stdout)
    return laptop


def test_hidden_files_go_along_and_an_edit_made_meanwhile_fails_the_run(user):
    user.write(".history", "old\n")
    user.write("notes", "old\n")
    script = "echo began; read _; echo new | tee -a .history notes > $(mktemp -d)/temporary"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [MINIPOOL, "run", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=user.folder, env=user.env, text=True, **pipes) as run:
        assert run.stdout.readline() == "began\n"
        (user.folder / "notes").write_text("mine\n")
        said = run.communicate("\n", timeout=60)[1]
    [kept] = set(os.listdir(user.folder)) - {".history", "notes"}
    assert run.returncode == 1 and f"changed while the job ran, so the job's is {kept}" in said
    texts = [user.read(name) for name in (".history", "notes", kept)]
    assert texts == ["old\nnew\n", "mine\n", "old\nnew\n"]

    os.mkfifo(user.folder / "pipe")
    assert "--exclude" in refusal(user, "run", "--", "ls")
    assert user.cli("run", "--send", "notes", "--", "ls").stdout == "notes\n"

    job = user.cli("submit", user.write("job.sub", "shell = echo more >> notes\nqueue"), "--wait")
    assert "the earlier file is notes.before-job-" in job.stderr


def test_a_program_from_outside_may_be_a_link_and_a_conda_one_stays(user, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    (prefix / "bin").mkdir()
    (prefix / "bin/solve-1.0").write_text('#!/bin/sh\necho "$0"\n')
    (prefix / "bin/solve-1.0").chmod(0o755)
    (link := prefix / "bin/solve").symlink_to("solve-1.0")
    sent = user.cli("run", "--", link).stdout
    assert sent.endswith("/solve\n") and sent != f"{link}\n"
    (prefix / "conda-meta").mkdir()
    assert user.cli("run", "--", link).stdout == f"{link}\n"
