"""`run`'s stdin, stdout and stderr: straight to a node on the head, and through the file server."""

import os
import pty
import random
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from minipool.client.streams.input import MAX_REPLAY_BYTES
from minipool.protocol.codes import Status
from minipool.system.home import login_name
from tests.conftest import start_in_foreground, tear_down
from tests.harness import MINIPOOL, Site, is_alive, until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(scope="module")
def far_homes(tmp_path_factory, xprocess):
    """A head with no node of its own, a node that has joined it, and a user's other host."""
    root = tmp_path_factory.mktemp("far")
    head, node, laptop = sites = [Site(root / name, root) for name in ("head", "node", "laptop")]
    start_in_foreground(xprocess, head, ("--nodes", 0))
    node.cli("join", head.cli("invite").stdout.strip(), "--name", "w", "--cpus", 4)
    laptop.cli("login", head.cli("user", "add", login_name(), "--token").stdout.strip())
    yield sites
    for site in reversed(sites):
        tear_down(site)


@pytest.fixture(params=["direct", "relayed"])
def anywhere(request, tmp_path):
    if request.param == "direct":
        return request.getfixturevalue("pool")
    return Site(request.getfixturevalue("far_homes")[2].home, tmp_path)


@contextmanager
def running(site, script, *options, **streams):
    command = [MINIPOOL, "run", *map(str, options), "--", "sh", "-c", script]
    with subprocess.Popen(command, env=site.env, cwd=site.folder, **PIPES | streams) as run:
        try:
            yield run
        finally:
            run.terminate()


def shell(site, line):
    return site.run("bash", "-c", line)


def queued_job(site):
    [ad] = site.client.query()
    return ad["ClusterId"]


def test_dev_stdout_and_dev_stderr_lose_nothing(anywhere):
    script = "echo one; echo two > /dev/stdout; echo a >&2; echo b > /dev/stderr; cat /dev/stdin"
    done = anywhere.cli("run", "sh", "-c", script, input="three\n")
    assert (done.stdout, done.stderr) == ("one\ntwo\nthree\n", "a\nb\n")


def test_binary_data_passes_both_ways_exactly(anywhere):
    data = random.Random(1).randbytes(12_000_000)
    with running(anywhere, "cat") as run:
        assert run.communicate(data, 60) == (data, b"") and run.returncode == 0


def test_input_is_forwarded_as_it_comes(anywhere):
    with running(anywhere, "read a; echo got $a; read b; echo got $b") as run:
        for word in (b"one\n", b"two\n"):
            run.stdin.write(word)
            run.stdin.flush()
            assert run.stdout.readline() == b"got " + word
        assert run.wait(30) == 0


def test_a_slow_reader_slows_the_job_and_nothing_is_stored(anywhere):
    with running(anywhere, "echo $$; exec head -c 60000000 /dev/zero") as run:
        job, written = psutil.Process(int(run.stdout.readline())), [0]

        def is_stalled():
            written.append(job.io_counters().write_chars)
            return written[-10:] == [written[-1]] * 10 and written[-1] > 500_000

        until(is_stalled)
        assert written[-1] < 2_000_000
        assert not [path for path in anywhere.home.glob("output/*/*") if path.is_file()]
        assert len(run.stdout.read()) == 60_000_000 and run.wait(30) == 0


def test_a_closed_reader_ends_the_job_as_it_would_here(anywhere):
    line = "minipool run -- yes 2>err | head -1; echo ${PIPESTATUS[0]}; cat err"
    assert shell(anywhere, line) == "y\n141\n"


def test_dropped_output_is_never_a_success(pool):
    with running(pool, "read a; echo unread") as run:
        run.stdout.close()
        run.stdin.close()
        assert run.wait(30) == 141


@pytest.mark.parametrize("command", ["echo x", "yes"])
def test_a_full_disk_behind_stdout_is_an_error(pool, command):
    with open("/dev/full", "wb") as full, running(pool, command, stdout=full) as run:
        assert b"standard output: No space left" in run.stderr.read() and run.wait(30) == 1
    assert pool.client.query() == []


def test_stdout_and_stderr_keep_their_order_in_one_file(pool):
    line = "minipool run -- sh -c 'for i in $(seq 300); do echo $i; echo $i >&2; done' 2>&1"
    assert shell(pool, line).split() == [str(i // 2) for i in range(2, 602)]


def test_a_gangs_lines_are_whole_and_rank_0_has_the_input(anywhere):
    script = "r=$PMI_RANK; for i in $(seq 50); do printf $r; /bin/echo -n $r; echo $r; done; wc -l"
    lines = anywhere.cli("run", "-n", 3, "sh", "-c", script, input="a\n" * 7).stdout.split()
    assert sorted(lines) == sorted(["000", "111", "222"] * 50 + ["7", "0", "0"])


def test_input_that_is_never_read_holds_nothing_up(pool):
    assert shell(pool, "yes | minipool run -- echo done") == "done\n"
    with running(pool, "echo done") as run:  # open, and silent
        assert run.wait(30) == 0


def test_a_terminal_is_read_only_when_asked_for(pool):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"typed\n")
    assert pool.cli("run", "wc", "-l", stdin=terminal).stdout == "0\n"
    assert pool.cli("run", "--input", "-", "head", "-1", stdin=terminal).stdout == "typed\n"
    os.close(keyboard)
    os.close(terminal)


def test_closed_standard_streams_are_no_error(pool):
    assert shell(pool, "minipool run -- sh -c 'wc -c >n; echo a; echo b >&2' <&- >&- 2>&-") == ""
    assert pool.read("n") == "0\n"


def test_a_loop_that_reads_a_file_keeps_its_lines(pool):
    pool.write("list", "a\nb\n")
    assert shell(pool, "while read x; do minipool run -- echo $x; done < list") == "a\nb\n"


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_a_second_attempt_is_announced_and_gets_all_the_input(anywhere, tmp_path_factory, source):
    mark = tmp_path_factory.mktemp("mark") / "begun"
    script = (
        f"test -e {mark} && exec cat; touch {mark}; read a; printf 'first\\nhalf'; exec sleep 99"
    )
    options = ["--input", anywhere.write("in", "a\nb\n")] if source == "file" else []
    with running(anywhere, script, *options) as run:
        run.stdin.write(b"a\nb\n")
        run.stdin.close()
        assert run.stdout.read(10) == b"first\nhalf"
        anywhere.client.vacate(queued_job(anywhere))
        assert run.stdout.read() == b"\na\nb\n" and run.wait(30) == 0
        notice = run.stderr.read().decode()
    assert "was evicted. It starts again" in notice and "vacated" in notice


def test_piped_input_that_cannot_be_repeated_fails_a_second_attempt(pool):
    size = MAX_REPLAY_BYTES + 1
    with running(pool, f"echo started; head -c {size} | wc -c; exec sleep 99") as run:
        run.stdin.write(bytes(size))
        run.stdin.close()
        assert (run.stdout.readline(), int(run.stdout.readline())) == (b"started\n", size)
        pool.client.vacate(queued_job(pool))
        assert run.stdout.read() == b"" and run.wait(30) == 1
        assert b"more than the 8 MB of piped input" in run.stderr.read()
    assert pool.client.query() == []


def test_a_launch_error_is_shown_as_itself(anywhere):
    anywhere.write("garbage", "\x7fELF, but no program", executable=True)
    done = anywhere.cli("run", "./garbage", check=False)
    assert done.returncode == 1 and "garbage" in done.stderr and "Cannot read" not in done.stderr
    assert anywhere.client.query() == []


def test_logs_says_where_the_output_went(pool):
    pool.cli("run", "echo", "x")
    [ad] = pool.client.history(limit=1)
    assert "went to the `minipool run`" in pool.cli("logs", ad["ClusterId"], check=False).stderr


def test_a_killed_run_leaves_no_job(pool):
    with running(pool, "echo $$; exec sleep 600") as run:
        pid, job = int(run.stdout.readline()), queued_job(pool)
        run.kill()
    assert pool.finish(job)["JobStatus"] == Status.REMOVED and not is_alive(pid)


@pytest.mark.parametrize(("nohup", "code"), [([], 129), (["nohup"], 0)])
def test_a_hang_up_removes_the_job_except_under_nohup(pool, nohup, code):
    command = [*nohup, MINIPOOL, "run", "sh", "-c", "echo begun; cat"]
    with subprocess.Popen(command, env=pool.env, cwd=pool.folder, **PIPES) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGHUP)
        run.communicate(timeout=30)
    assert run.returncode == code and pool.client.query() == []


def test_a_stopped_run_keeps_its_job(pool):
    with running(pool, "echo $$; until [ -e go ]; do sleep 0.02; done; echo last") as run:
        pid = int(run.stdout.readline())
        run.send_signal(signal.SIGSTOP)
        pool.write("go", "")
        until(lambda: not is_alive(pid))
        run.send_signal(signal.SIGCONT)
        assert run.stdout.read() == b"last\n" and run.wait(30) == 0


def test_down_during_a_run_leaves_no_job_and_starts_none_again(site):
    site.cli("up")
    with running(site, "echo x >> starts; echo begun; exec sleep 600") as run:
        run.stdout.readline()
        site.cli("down")
        assert b"pool was stopped" in run.stderr.read() and run.wait(30) == 1
    site.cli("up")
    assert site.finish(1)["JobStatus"] == Status.REMOVED and site.read("starts") == "x\n"
    assert site.pid("files") is None, "a run on one host must not start the file server"


def test_daemons_that_are_killed_midway_cost_no_byte(far_homes, tmp_path):
    head, node, laptop = far_homes
    victims = [(head, "files"), (node, "mover-w"), (node, "startd-w"), (head, "schedd")]
    data = random.Random(2).randbytes(20_000_000)
    source = tmp_path / "in"
    source.write_bytes(data)
    (tmp_path / "empty").mkdir()
    with running(Site(laptop.home, tmp_path / "empty"), "cat", "--input", source) as run:
        got = b""
        for site, daemon in victims:
            got += run.stdout.read(4_000_000)
            os.kill(site.pid(daemon), signal.SIGKILL)
        assert got + run.stdout.read() == data and run.wait(30) == 0
