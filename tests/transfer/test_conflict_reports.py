"""Comparing with a large file leaves the event loop free, and reports use the user's own names."""

import asyncio
import contextlib

import pytest

from minipool.protocol.job_ad.plan import Item
from minipool.system.home import login_name
from minipool.transfer import conflicts
from minipool.transfer.conflicts import Placer, Replacing
from minipool.transfer.drafts import DraftNames
from minipool.transfer.files import digest_of
from minipool.transfer.packer import Packer, pieces_of
from minipool.transfer.unpacker import Target, Unpacker
from minipool.transfer.wire import BATCH_BYTES, Version
from tests.transfer.rig import read_tree
from tests.transfer.test_remote_submit import Client

PIECES = 40
LARGE = "x" * (PIECES * BATCH_BYTES)


async def replace_input(tmp_path, meanwhile):
    """The job has changed its large input. `meanwhile` runs in each turn of the commit."""
    (path := tmp_path / "iwd/data").parent.mkdir()
    path.write_text(LARGE)
    (tmp_path / "output").write_text("new")
    target = Target(str(path), False, None, Replacing.NOTHING, Version(digest_of(str(path)), 0))
    rights = contextlib.nullcontext
    unpacker = Unpacker(
        lambda name: target, rights, DraftNames().new, durable=False, placer=Placer("job-1.0")
    )
    unpacker.add(Packer(pieces_of([Item(str(tmp_path / "output"), "data")]), rights).next_batch())
    commit, turns = asyncio.create_task(unpacker.commit()), 0
    while not commit.done():
        meanwhile(path, turns := turns + 1)
        await asyncio.sleep(0)
    await commit
    return turns


def test_a_large_input_is_compared_between_other_work(tmp_path, monkeypatch):
    monkeypatch.setattr(conflicts, "digest_of", lambda path: pytest.fail("read in one go"))
    assert asyncio.run(replace_input(tmp_path, lambda path, turn: None)) > PIECES
    assert read_tree(tmp_path / "iwd") == {"data": "new"}


def test_an_edit_behind_the_reader_is_kept(tmp_path):
    def edit(path, turn):
        if turn == PIECES // 2:
            with open(path, "r+") as file:
                file.write("edited")

    with pytest.raises(Exception, match="changed while the job ran"):
        asyncio.run(replace_input(tmp_path, edit))
    assert read_tree(tmp_path / "iwd") == {"data": "edited" + LARGE[6:], "data.job-1.0": "new"}


def test_a_remote_job_hears_of_a_remapped_output_by_its_own_name(joined_rig, tmp_path):
    client = Client(joined_rig, tmp_path, login_name())
    ad = client.spool(TransferOutputRemaps="a=to/both;b=to/both").job(0)
    job = client.start(ad)
    job.write({"a": "1", "b": "2"})
    assert job.stage_out().fault.message == (
        f"{tmp_path}/to/both is another of the job's files, "
        f"so the job's is both.job-{job.cluster}.0"
    )
