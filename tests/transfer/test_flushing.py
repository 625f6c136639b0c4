"""A flush fails only for what may have cost data."""

import asyncio
import errno
import os
import stat

import pytest

from minipool.transfer import durability


def flush_with(monkeypatch, folder, fails_on, number):
    synced = []

    def sync(descriptor):
        synced.append(is_folder := stat.S_ISDIR(os.fstat(descriptor).st_mode))
        if is_folder == (fails_on == "folder"):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(durability, "sync", sync)
    unflushed = durability.Unflushed()
    unflushed.add_directories([folder])
    unflushed.add(os.open(folder / "output", os.O_WRONLY | os.O_CREAT))
    asyncio.run(unflushed.flush())
    return synced


def test_outputs_reach_a_file_system_that_cannot_sync_a_folder(tmp_path, monkeypatch):
    assert flush_with(monkeypatch, tmp_path, "folder", errno.EINVAL) == [True, False]


@pytest.mark.parametrize(("fails_on", "number"), [("folder", errno.EIO), ("file", errno.EINVAL)])
def test_any_other_failure_is_reported(tmp_path, monkeypatch, fails_on, number):
    with pytest.raises(OSError, match=os.strerror(number)):
        flush_with(monkeypatch, tmp_path, fails_on, number)
