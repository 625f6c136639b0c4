"""What a job's process starts with, and what is said when it cannot start."""

import os
import sys
from pathlib import Path

import pytest

from minipool.protocol import starter as wire
from minipool.protocol.codes import Hold
from tests.harness import needs_root, until
from tests.starter.driver import setup
from tests.starter.fixtures import NOBODY

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
STATE = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; cut -d' ' -f6 /proc/$$/stat"


def test_streams_directory_environment_and_exit_code(driver):
    (driver.work / "in").write_text("input\n")
    (driver.work / "out").write_text("old\n")
    ended = driver.run("cat; pwd; echo $A >&2; exit 3", stdin="in", environment={"A": "é b"})
    assert ended.exit.code == 3
    assert (driver.text(), driver.text("err")) == (f"input\n{driver.work}\n", "é b\n")


def test_stdout_and_stderr_may_be_one_file_under_two_names(driver):
    driver.run("echo 1; echo 2 >&2; echo 3", stderr=f"{driver.work}/./out")
    assert driver.text() == "1\n2\n3\n"


@linux_only
@pytest.mark.parametrize("account", [None, pytest.param(NOBODY, marks=needs_root)])
def test_a_job_has_its_own_session_default_signals_and_no_other_descriptors(open_driver, account):
    run = open_driver.spawn(STATE, setup(account=account))
    pid = open_driver.expect(wire.Spawned, run).pid
    open_driver.expect(wire.Ended, run)
    _, blocked, _, ignored, *descriptors, session = open_driver.text().split()
    standard = 2**31 - 1  # the C library keeps the signals above these for itself
    assert int(blocked, 16) == 0 and int(ignored, 16) & standard == 0
    assert descriptors == ["0", "1", "2", "3"] and int(session) == pid  # 3 is the one ls reads


@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [
        (None, 0, "No such file or directory"),
        (b"#!/bin/sh\n", 0o644, "chmod +x"),
        (b"#!/bin/sh\r\necho\r\n", 0o755, "CRLF"),
        (b"#!/no/such/python -u\n", 0o755, "'/no/such/python', does not exist"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, "byte-order mark"),
        (b"echo hello\n", 0o755, "nor a script with a #! line"),
        (b"\x7fELF" + bytes(200), 0o755, "another kind of machine"),
    ],
)
def test_a_program_that_cannot_start_is_explained(driver, content, mode, words):
    if content is not None:
        (driver.work / "job").write_bytes(content)
        (driver.work / "job").chmod(mode)
    ended = driver.run(["job"])
    assert ended.exit is None and ended.fault.code == Hold.CANNOT_START
    assert words in ended.fault.message


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"directory": "/no/such"}, Hold.BAD_INITIAL_DIRECTORY, "/no/such"),
        ({"stdin": "missing"}, Hold.CANNOT_OPEN_INPUT, "missing as standard input"),
        ({"stdin": "."}, Hold.CANNOT_OPEN_INPUT, "Is a directory"),
        ({"stdout": "/dev/null/o"}, Hold.CANNOT_OPEN_OUTPUT, "null/o as standard output"),
        ({"stderr": "."}, Hold.CANNOT_OPEN_OUTPUT, "as standard error"),
        ({"environment": {"A": "\0"}}, Hold.CANNOT_START, "malformed"),
        ({"environment": {"A": "x" * 3_000_000}}, Hold.CANNOT_START, "too long"),
    ],
)
def test_bad_paths_and_variables_get_their_hold_codes(driver, fields, code, words):
    fault = driver.run("true", **fields).fault
    assert fault.code == code and words in fault.message


def test_a_job_waits_for_its_fifos_and_the_starter_does_not(driver):
    for name in ("source", "sink"):
        os.mkfifo(driver.work / name)
    run = driver.spawn("cat", stdin="source", stdout="sink")
    assert driver.run("true").exit.code == 0
    (driver.work / "source").write_text("through\n")
    assert driver.text("sink") == "through\n"
    assert driver.expect(wire.Ended, run).exit.code == 0


@pytest.mark.parametrize(
    "mess",
    [
        "true",
        "touch .a b",
        "mkdir -p a/b; chmod 0 a",
        "chmod 500 .",
        "seq 999 >>../job.ad",
        "rm ../job.ad; mkdir ../job.ad",
        "rm ../job.ad; ln -s machine.ad ../job.ad",
        "touch ../x",
    ],
)
def test_each_run_gets_a_fresh_directory_whatever_the_last_one_did(driver, mess):
    first = driver.new_run()
    old = driver.paths(first)
    driver.send(
        wire.Spawn(
            first, driver.program(mess, directory=old.scratch, stdout=None, stderr=None), setup()
        )
    )
    assert driver.expect(wire.Ended, first).exit.code == 0
    second = driver.new_run()
    driver.send(wire.Forget(first), wire.Prepare(second, wire.Setup(b"", 1e12, "A = 1\n", "B\n")))
    driver.send(wire.Prepare(second, setup()))
    driver.expect(wire.Prepared, second)
    new = driver.paths(second)
    assert not os.path.exists(old.directory)
    assert os.listdir(new.scratch) == [] and os.stat(new.scratch).st_mode & 0o777 == 0o700
    assert sorted(os.listdir(new.directory)) == ["job.ad", "machine.ad", "scratch"]
    assert (Path(new.job_ad).read_text(), Path(new.machine_ad).read_text()) == ("A = 1\n", "B\n")
    driver.send(wire.Forget(second))
    execute = Path(new.directory).parent
    until(lambda: os.listdir(execute) == [".trash"] and not os.listdir(execute / ".trash"))


def test_a_second_spawn_keeps_the_directory_and_appends(driver):
    run = driver.new_run()
    script = "echo x >>state; cat state; exit 85"
    for serial in (1, 2):
        where = {"directory": driver.paths(run).scratch, "stdout": str(driver.work / "out")}
        driver.send(wire.Spawn(run, driver.program(script, **where), setup(), serial))
        assert driver.expect(wire.Ended, run).serial == serial
    assert driver.text() == "x\nx\nx\n"


@needs_root
def test_a_job_under_another_account_has_only_that_accounts_rights(open_driver):
    driver = open_driver
    secret = driver.work / "secret"
    secret.touch(mode=0o600)
    other = driver.spawn("sleep 60")
    driver.expect(wire.Spawned, other)
    script = f"id -u; id -G; cd {driver.paths(other).scratch} || echo kept out"
    driver.run(script, setup(account=NOBODY), stdout="mine", stderr=None)
    assert driver.text("mine") == "65534\n65534\nkept out\n"
    assert (driver.work / "mine").stat().st_uid == NOBODY.uid
    for stream in ("stdin", "stdout"):
        streams = {"stdout": None, "stderr": None, stream: "secret"}
        fault = driver.run("true", setup(account=NOBODY), **streams).fault
        assert "Permission denied" in fault.message
    (end,) = driver.run_gang("true", [1], account=NOBODY, stdout=None, stderr="secret")
    assert "Permission denied" in end.fault.message
