"""What a sandbox's files are called, and what the spool keeps."""

import os

import pytest

from minipool.protocol.codes import NULL_FILE
from minipool.protocol.execution import Exit, RankFailure
from minipool.protocol.job_ad import plan
from minipool.system.home import Home
from minipool.transfer import spool
from tests.harness import until
from tests.transfer.rig import read_tree, write_tree

NULL, OUT, ERR = NULL_FILE, plan.STDOUT, plan.STDERR


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ({}, ("run", NULL, NULL, NULL)),
        ({"In": "d/in", "Out": "o", "Err": "/logs/e"}, ("run", "in", OUT, ERR)),
        ({"Out": "o", "Err": "/iwd/o"}, ("run", NULL, OUT, OUT)),
        ({"In": NULL, "Out": NULL, "Err": "e"}, ("run", NULL, NULL, ERR)),
        ({"TransferExecutable": False}, ("/bin/run", NULL, NULL, NULL)),
        ({"TransferExecutable": False, "Cmd": "d/run"}, ("d/run", NULL, NULL, NULL)),
        (
            {"In": "/data/i", "TransferIn": False, "Out": "/data/o", "TransferOut": False},
            ("run", "/data/i", "/data/o", NULL),
        ),
    ],
)
def test_names_in_a_sandbox(ad, expected):
    assert plan.layout({"Iwd": "/iwd", "Cmd": "/bin/run", **ad}) == expected


@pytest.mark.parametrize(
    ("exit", "wanted"),
    [
        (Exit(code=3), True),
        (Exit(code=0), False),
        (Exit(signal=9), False),
        (Exit(code=3, failure=RankFailure(1, "aborted")), False),
    ],
)
def test_on_success_follows_the_jobs_own_success_code(exit, wanted):
    ad = {"WhenToTransferOutput": "on_success", "JobSuccessExitCode": 3}
    assert plan.wants_outputs(ad, exit) == wanted
    assert plan.wants_outputs({}, exit)


def test_the_spool_keeps_only_what_is_wanted(tmp_path):
    home = Home(tmp_path)
    kept = {"1/0/checkpoints/1-2/0/f": "", "1/0/checkpoints/.minipool-draft-a-1/f": ""}
    gone = ("1/0/checkpoints/1-1/0/f", "1/1/f", "1/2/f", "2/0/f", "3/0/f", "removed-before/f")
    write_tree(home.spool, kept | dict.fromkeys(gone, ""))
    spool.prune_checkpoints(home, 1, 0, ["1-2"])
    spool.remove_job(home, 1, 1)
    spool.remove_cluster(home, 2)
    spool.remove_cluster(home, 99)
    assert not any((home.spool / name).exists() for name in ("1/0/checkpoints/1-1", "1/1", "2"))
    spool.sweep(home, lambda cluster, proc: cluster == 1 and proc in (None, 0))
    until(lambda: os.listdir(home.spool) == ["1"])
    assert read_tree(home.spool) == kept
