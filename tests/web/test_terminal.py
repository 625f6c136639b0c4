"""The commands on a real pseudo-terminal, and in a pipe."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
import termios

import pytest

from minipool.cli import progress
from minipool.system.home import login_name
from tests.harness import MINIPOOL, Site, until

STUCK = {"requirements": "Memory > 1e9", "batch_name": "a sweep with quite a long name"}
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
COLOUR = re.compile(r"\x1b\[[0-9;]*[39][0-8][0-9;]*m")


class Terminal:
    def __init__(self, site, arguments, size, env):
        self._master, slave = pty.openpty()
        os.set_blocking(self._master, False)
        termios.tcsetwinsize(slave, size)
        unset = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR")
        env = {k: v for k, v in site.env.items() if k not in unset} | {"TERM": "xterm"} | env
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(
            [MINIPOOL, *map(str, arguments)],
            env=env,
            cwd=site.folder,
            **streams,
        )
        os.close(slave)
        self._bytes = b""

    @property
    def raw(self):
        with contextlib.suppress(OSError):  # nothing more for now, or ever
            while data := os.read(self._master, 65536):
                self._bytes += data
        return self._bytes.decode(errors="replace")

    @property
    def text(self):
        return ESCAPE.sub("", self.raw)

    def until(self, text):
        until(lambda: text in self.text, what=text)

    def finish(self):
        until(lambda: self.raw is not None and self.process.poll() is not None)
        assert "Traceback" not in self.text
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


@pytest.fixture
def terminal(pool):
    with contextlib.ExitStack() as stack:

        def start(*arguments, lines=24, columns=80, **env):
            opened = Terminal(pool, arguments, (lines, columns), env)
            return stack.enter_context(contextlib.closing(opened))

        yield start


def stuck_jobs(pool, count):
    jobs = pool.shell("true", count, **STUCK)
    until(lambda: pool.ad(jobs)["WaitReason"] != "being matched")
    return jobs, pool.ad(jobs)["WaitReason"]


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_submit_wait_draws_a_bar_and_says_how_it_ended(pool, terminal, env):
    pool.write("job", "#!/bin/sh\nwhile [ $1 = 1 -a ! -e go ]; do sleep 0.05; done", True)
    pool.write("job.sub", "executable = job\narguments = $(Process)\nqueue 2\n")
    screen = terminal("submit", "job.sub", "--wait", **env)
    screen.until("1/2  1 running")
    pool.write("go", "")
    assert screen.finish() == 0
    assert "━" in screen.text and screen.text.endswith("2 jobs succeeded.\r\n")
    assert bool(COLOUR.search(screen.raw)) == (not env)


def test_wait_says_why_nothing_runs_and_ctrl_c_leaves_the_jobs(pool, terminal):
    jobs, _ = stuck_jobs(pool, 2)
    screen = terminal("wait", jobs.cluster, columns=32)
    screen.until(f"Job {jobs.cluster}.0 waits: no machine")
    assert "0/2  2 idle" in screen.text
    assert max(map(len, screen.text.splitlines())) <= 30  # room for an echoed ^C
    assert screen.raw.rfind("\x1b[?25h") > screen.raw.rfind("\x1b[?25l")
    screen.process.send_signal(signal.SIGINT)
    assert screen.finish() == -signal.SIGINT and "The jobs go on" in screen.text
    assert pool.client.progress(jobs).idle == 2


@pytest.mark.parametrize("columns", [30, 60, 80, 200])
def test_q_fits_the_terminal_and_keeps_the_whole_reason(pool, terminal, columns):
    _, reason = stuck_jobs(pool, 1)
    screen = terminal("q", columns=columns)
    assert screen.finish() == 0
    assert max(map(len, screen.text.splitlines())) <= columns
    assert "".join(reason.split()) in "".join(screen.text.split())
    assert ("SUBMITTED" in screen.text) == (columns == 200)


def test_q_watch_redraws_one_screenful(pool, terminal):
    jobs, _ = stuck_jobs(pool, 100)
    screen = terminal("q", "--watch", "--limit", 50, lines=10, columns=60)
    screen.until("100 idle")
    pool.client.hold(jobs.ids[0])
    screen.until("99 idle, 1 held")
    frame = ESCAPE.sub("", screen.raw.rpartition("\x1b[H")[2]).splitlines()
    assert len(frame) == 9 and max(map(len, frame)) <= 60 and "no machine" in frame[2]
    screen.process.send_signal(signal.SIGINT)
    assert screen.finish() == 0


def test_a_pipe_gets_plain_whole_lines(pool):
    jobs, reason = stuck_jobs(pool, 1)
    listing = pool.cli("q", env=pool.env | {"COLUMNS": "30"}).stdout
    assert "SUBMITTED" in listing and reason in listing and "\x1b" not in listing
    waited = pool.cli("wait", jobs.cluster, "--timeout", 0.5, check=False)
    assert waited.stdout == "" and waited.stderr.startswith("Timed out")


@pytest.mark.parametrize("options", [[], ["--json"], ["--watch"]])
def test_a_reader_that_leaves_early_causes_no_noise(pool, options):
    pool.shell("true", 3000, **STUCK)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([MINIPOOL, "q", *options], env=pool.env, **pipes) as process:
        assert b"\x1b" not in process.stdout.readline()
        process.stdout.close()
        pool.shell("true", **STUCK)  # something new for --watch to print
        assert process.stderr.read() == b""


def test_a_remote_submit_shows_how_much_it_has_sent(start_pool, tmp_path):
    head = start_pool("--nodes", 1)
    laptop = Site(tmp_path / "laptop", head.folder)
    laptop.cli("login", head.cli("user", "add", login_name(), "--token").stdout)
    laptop.write("job.sub", "shell = true\ntransfer_input_files = large\nqueue\n")
    (laptop.folder / "large").write_bytes(bytes(3 << 20))
    moved = []
    laptop.client.session.watch_transfer = lambda verb: contextlib.nullcontext(moved.append)
    assert laptop.client.submit(laptop.folder / "job.sub", cwd=str(laptop.folder)).wait(30).ok
    assert max(moved) >= 3 << 20
    laptop.forget_client()


def test_a_transfers_bar_gives_the_megabytes(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress.transfer_progress("sent") as show:
        show(3 << 20)
    assert "3.0 MB sent" in capsys.readouterr().err
