"""Wherever the schedd dies between a commit and the user log, each event appears once."""

import os

import pytest

from minipool.home import login_name
from minipool.schedd.actions import AppendLog
from minipool.schedd.database import open_database
from minipool.schedd.log_writer import LogWriter
from minipool.schedd.store import Store


def commit(store, writer, path, text):
    writer.stage(AppendLog(login_name(), str(path), text))
    store.commit()


@pytest.mark.parametrize("written", ["", "sa", "same\n", "other writer\nsame\n"])
def test_recovery_completes_the_log(tmp_path, written):
    store, path = Store(open_database(":memory:")), tmp_path / "log"
    writer = LogWriter(store)
    commit(store, writer, path, "same\n")
    writer.write_staged()
    commit(store, writer, path, "same\n")
    with path.open("a") as log:
        log.write(written)
    for _ in range(2):
        recovered = LogWriter(store)
    assert path.read_text().replace("other writer\n", "") == "same\nsame\n"
    recovered.close()
    path.unlink()
    LogWriter(store)
    assert not path.exists()


def test_a_fifo_or_a_missing_folder_blocks_nothing(tmp_path):
    store = Store(open_database(":memory:"))
    writer = LogWriter(store)
    os.mkfifo(tmp_path / "fifo")
    for name in ("fifo", "gone/log", "log"):
        commit(store, writer, tmp_path / name, "x" * 100_000)
    writer.write_staged()
    writer.close()
    assert not writer.busy and (tmp_path / "log").stat().st_size == 100_000
