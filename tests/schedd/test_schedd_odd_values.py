"""Attributes that the schedd reads, and that a user may have given a value of any type."""

import pytest

from minipool.errors import MinipoolError
from minipool.protocol import execution
from tests.schedd.rig import Rig

ODD_VALUES = [None, "text", 5.5, [1], {"expr": "NoSuchThing + 1"}]


def test_the_start_date_by_which_output_is_told_from_older_files_cannot_be_edited():
    rig = Rig()
    cluster = rig.submit('+JobStartDate = "text"\nqueue')
    rig.start("a")
    with pytest.raises(MinipoolError, match="JobStartDate is kept by the pool"):
        rig.ask("Edit", ids=[(cluster, 0)], attributes={"JobStartDate": "text"})
    assert rig.ads()[0]["JobStartDate"] == int(rig.ctx.wall)


@pytest.mark.parametrize("value", ODD_VALUES)
def test_a_checkpoint_with_conflicts_counts_whatever_the_note_was_edited_to(value):
    rig = Rig()
    cluster = rig.submit("checkpoint_exit_code = 85\nqueue")
    [activation] = rig.start("a")
    rig.ask("Edit", ids=[(cluster, 0)], attributes={"TransferNote": value})
    rig.hear("a", execution.CheckpointStored(activation.run, 1, "LINUX", 1, conflicts="state"))
    [ad] = rig.ads()
    assert ad["NumCkpts"] == 1 and "different files as state" in ad["TransferNote"]


def test_a_job_with_a_log_and_an_empty_folder_is_queued():
    rig = Rig()
    ad = {"Cmd": "/bin/true", "Iwd": "", "UserLog": "/tmp/log"}
    assert rig.ask("Submit", cluster=1, token="t", count=1, ad=ad) == {"cluster": 1, "count": 1}
    assert rig.events() == [0] and len(rig.ads()) == 1
