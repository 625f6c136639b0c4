"""A queue that is lost never passes for a new one, and costs no checkpoint."""

import os
import shutil
import sqlite3

import pytest

from minipool.daemons.schedd.storage.opening import open_queue
from minipool.daemons.schedd.storage.reserve import ReserveFile
from minipool.errors import MinipoolError
from minipool.membership.provision import make_folders
from minipool.system.home import Home


def blank_database(path):
    path.unlink()
    sqlite3.connect(path).execute("PRAGMA journal_mode = WAL").connection.close()


def open_in(home):
    return open_queue(home, ReserveFile(home.queue_file.with_name("reserve")))


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    make_folders(home)
    open_in(home).connection.close()
    (home.spool / "1/0").mkdir(parents=True)
    (home.spool / "1/0/state").write_text("an hour of work")
    return home


@pytest.mark.parametrize(
    ("lose", "cause"),
    [
        (os.unlink, "is missing"),
        (lambda path: shutil.rmtree(path.parent) or path.parent.mkdir(), "is missing"),
        (lambda path: os.truncate(path, 0), "is empty"),
        (lambda path: path.write_bytes(bytes(8192)), "is not a database"),
        (lambda path: os.truncate(path, 5000), "is damaged"),
        (blank_database, "is damaged"),
    ],
)
def test_it_is_refused_and_nothing_changes(home, lose, cause):
    def files():
        found = (path for path in home.root.rglob("*") if path.is_file())
        return {
            path: path.read_bytes() for path in found if path.suffix not in (".db-shm", ".db-wal")
        }

    lose(home.queue_file)
    before = files()
    with pytest.raises(MinipoolError, match=f"{cause}.*Nothing was deleted"):
        open_in(home)
    assert files() == before


def test_the_write_ahead_log_of_an_emptied_queue_is_kept(home):
    os.truncate(home.queue_file, 0)
    (log := home.queue_file.with_name("queue.db-wal")).write_text("commits")
    with pytest.raises(MinipoolError, match="is empty"):
        open_in(home)
    assert log.read_text() == "commits"


def test_files_of_jobs_that_an_older_copy_does_not_know_are_kept(home):
    open_in(home).connection.close()
    assert [path.read_text() for path in home.spool.glob("unknown-jobs-*/1/0/state")] == [
        "an hour of work"
    ]


def test_up_refuses_until_the_queue_is_restored_or_moved_away(site):
    site.cli("up")
    held = site.shell("true", hold=True)
    site.forget_client()
    site.cli("down")
    queue = Home(site.home).queue_file
    backup = queue.read_bytes()
    queue.unlink()
    done = site.cli("up", check=False)
    assert done.returncode == 1 and f"{queue} is missing" in done.stderr
    assert not site.processes() and not queue.exists()
    queue.write_bytes(backup)
    site.cli("up")
    assert [ad["ClusterId"] for ad in site.json("q")] == [held.cluster]
    site.cli("down")
    for name in ("state", "spool"):
        (site.home / name).rename(site.folder / name)
    site.cli("up")
    assert site.json("q") == []
