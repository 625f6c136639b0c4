"""Wherever the schedd dies between a commit and the user log, each event appears once."""

import os

import pytest

from minipool.daemons.schedd.model.actions import AppendLog
from minipool.daemons.schedd.storage.database import open_database
from minipool.daemons.schedd.storage.log_files import LogFiles
from minipool.daemons.schedd.storage.log_writer import LogWriter
from minipool.daemons.schedd.storage.store import Store
from minipool.system.home import login_name

SAME, OTHER = "same\n...\n", "other writer\n...\n"


def commit(store, writer, path, text):
    entry = writer.stage(AppendLog(login_name(), str(path), text))
    store.commit()
    return entry


def flush(store, writer, files):
    for _ in range(2):
        files.await_flush()
        writer.forget(writer.advance_flush())
    store.commit()


@pytest.mark.parametrize("written", ["", "sa", SAME, OTHER + SAME, OTHER + "sa", OTHER])
def test_recovery_completes_the_log(tmp_path, written):
    store, files, path = Store(open_database(":memory:")), LogFiles(), tmp_path / "log"
    writer = LogWriter(store, files)
    writer.write(commit(store, writer, path, SAME))
    commit(store, writer, path, SAME)
    with path.open("a") as log:
        log.write(written)
    for _ in range(2):
        recovered = LogWriter(store, files)
    assert path.read_text().replace(OTHER, "") == SAME * 2
    flush(store, recovered, files)
    path.unlink()
    LogWriter(store, files)
    assert not path.exists()


@pytest.mark.parametrize("cut", range(1, len(OTHER)))
def test_an_event_committed_while_the_one_before_was_torn(tmp_path, cut):
    store, files, path = Store(open_database(":memory:")), LogFiles(), tmp_path / "log"
    path.write_text(OTHER[:cut])
    commit(store, LogWriter(store, files), path, SAME)
    path.write_text(OTHER + "sa")
    flush(store, LogWriter(store, files), files)
    assert path.read_text() == OTHER + SAME


def test_a_fifo_or_a_missing_folder_blocks_nothing(tmp_path):
    store, files = Store(open_database(":memory:")), LogFiles()
    writer = LogWriter(store, files)
    os.mkfifo(tmp_path / "fifo")
    for name in ("fifo", "gone/log", "nul\0", "log"):
        writer.write(commit(store, writer, tmp_path / name, "x" * 100_000))
    flush(store, writer, files)
    assert not writer.busy and (tmp_path / "log").stat().st_size == 100_000
