"""Users who have no account on a host."""

import os
import pwd

import pytest

from minipool.protocol.execution import RunEnded
from minipool.system.home import Home
from minipool.system.lent_uids import UIDS, lend_uid
from minipool.system.rights import account_of
from minipool.transfer import spool
from tests.startd.bench import Bench


@pytest.fixture
def home(tmp_path):
    (tmp_path / "state").mkdir()
    return Home(tmp_path)


def test_each_user_keeps_a_uid_until_there_are_no_more(home):
    names = ["ann", "bo", "cy", "di"]
    uids = [lend_uid(name, home, UIDS[:4]) for name in names]
    assert sorted(uids) == list(UIDS[:4])
    assert [lend_uid(name, home, UIDS[:4]) for name in reversed(names)] == uids[::-1]
    with pytest.raises(OSError, match="no uid is left for ed"):
        lend_uid("ed", home, UIDS[:4])


def test_a_node_with_no_uid_left_turns_the_job_down(home):
    node = Bench()
    node.core.node.host = node.core.node.host._replace(
        login=lambda owner: lend_uid(owner, home, range(0))
    )
    node.claim()
    node.activate()
    assert "no uid is left for" in node.one(RunEnded).refusal


def test_the_uid_of_an_account_is_never_lent(home):
    real = pwd.getpwnam("daemon").pw_uid
    with pytest.raises(OSError, match="no uid is left"):
        lend_uid("ann", home, range(real, real + 1))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_files_that_were_stored_as_nobody_go_to_their_user(home, tmp_path):
    area = tmp_path / "areas/7/no.account.0a1b"
    (area / "0").mkdir(parents=True)
    (area / "0/out").touch(0o600)
    (tmp_path / "elsewhere").touch()
    (area / "0/link").symlink_to(tmp_path / "elsewhere")
    for path in (area, *area.rglob("*"), tmp_path / "elsewhere"):
        os.lchown(path, 65534, 65534)
    spool.reown_areas(home)
    owners = {path.lstat().st_uid for path in (area, *area.rglob("*"))}
    assert owners == {account_of("no.account").uid} != {65534}
    assert (tmp_path / "elsewhere").stat().st_uid == 65534
