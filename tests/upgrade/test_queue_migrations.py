"""An older queue is brought to the present format, wholly or not at all."""

import sqlite3

import pytest

from minipool.daemons.schedd.storage import database


def add_column(connection):
    connection.execute("ALTER TABLE clusters ADD COLUMN note TEXT")


def fill_column(connection):
    connection.execute("UPDATE clusters SET note = owner || '!'")


def fail(connection):
    connection.execute("no such statement")


def contents(path):
    connection = sqlite3.connect(path)
    [(version,)] = connection.execute("PRAGMA user_version")
    return version, connection.execute("SELECT * FROM clusters").fetchall()


@pytest.fixture
def queue(tmp_path):
    connection = database.open_database(tmp_path / "queue.db")
    connection.execute("INSERT INTO clusters VALUES (1, 'owner', 'token', 1, NULL, x'00')")
    connection.close()
    return tmp_path / "queue.db"


@pytest.fixture
def add_migrations(monkeypatch):
    def add(*steps):
        monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, *steps])
        monkeypatch.setattr(database, "QUEUE_FORMAT", database.QUEUE_FORMAT + len(steps))

    return add


def test_each_step_runs_once_and_the_old_queue_is_kept(queue, add_migrations):
    version, [row] = contents(queue)
    add_migrations(add_column, fill_column)
    for _ in range(2):
        database.open_database(queue).close()
    assert contents(queue) == (version + 2, [(*row, "owner!")])
    assert contents(f"{queue}.format-{version}") == (version, [row])


def test_a_step_that_fails_changes_nothing(queue, add_migrations):
    before = contents(queue)
    add_migrations(add_column, fail)
    with pytest.raises(sqlite3.OperationalError):
        database.open_database(queue)
    assert contents(queue) == before
