"""Checking a DAG reads a submit file once, however many nodes share it."""

import os

from minipool.dag import checks
from minipool.dag.model import Options
from minipool.dag.reader import read_dag
from minipool.languages.macros.sources import file_text


def test_a_shared_submit_file_is_read_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.sub").write_text("executable = /bin/true\narguments = $(n)\nqueue\n")
    nodes = (f'JOB N{n} t.sub\nVARS N{n} n="{n}"\n' for n in range(20))
    (tmp_path / "w.dag").write_text("".join(nodes))
    reads = []
    monkeypatch.setattr(checks, "file_text", lambda path: reads.append(path) or file_text(path))
    assert (
        checks.check_dag(read_dag("w.dag", os.getcwd(), Options()), "w.dag", Options(), None) == []
    )
    assert reads == ["t.sub"]
