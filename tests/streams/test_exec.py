"""`exec`, `run --pty` and their HTCondor names, through pipes and through a real terminal."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from minipool import MinipoolError
from minipool.daemons.starter.sessions import MAX_SESSIONS
from minipool.protocol.plain import requests
from minipool.system.channel import listen
from tests.harness import MINIPOOL, is_alive, until

UNTIL_TOLD = "until test -e stop; do sleep 0.1; done"
TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)
# It is in a session of its own, has no parent, and ignores a hang-up.
STRAY = "(setsid sh -c 'trap \"\" HUP; echo $$ > stray; exec sleep 300' &); "
STRAY += "until test -s stray; do sleep 0.05; done"


class Screen:
    """A command on a terminal of the test's."""

    def __init__(self, site, *argv):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (33, 111))
        self.modes, self.text = termios.tcgetattr(self.slave), ""
        self.process = subprocess.Popen(
            [sys.executable, "-c", TAKE_TERMINAL, *map(str, argv)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            cwd=site.folder,
            env=site.env | {"TERM": "vt100", "SHELL": "/bin/sh"},
            start_new_session=True,
        )

    def type(self, keys):
        until(lambda: not self.is_restored(), what="raw mode")
        os.write(self.master, keys.encode())

    def expect(self, text):
        def shows():
            if select.select([self.master], [], [], 0)[0]:
                self.text += os.read(self.master, 65536).decode()
            return text in self.text

        with contextlib.suppress(AssertionError):
            until(shows)
        assert text in self.text
        self.text = self.text.partition(text)[2]

    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.modes

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def screen(pool):
    with contextlib.ExitStack() as stack:
        yield lambda *argv: stack.enter_context(contextlib.closing(Screen(pool, *argv)))


@pytest.fixture
def job(pool):
    jobs = pool.shell(UNTIL_TOLD, environment="COLOUR=green")
    pool.until_started(jobs)
    yield jobs.cluster
    pool.client.remove(jobs)


def assert_ends_well(pool, job):
    pool.write("stop", "")
    ad = pool.finish(job)
    assert (ad["JobStatus"], ad["ExitCode"], ad["NumJobStarts"]) == (4, 0, 1)


def test_a_command_has_pipes_and_gives_its_code(pool, job):
    script = "cat; echo $COLOUR $MINIPOOL_JOB $PWD; test -t 0 || echo pipes >&2; exit 7"
    done = pool.cli("exec", job, "--", "sh", "-c", script, input="in\n", check=False)
    assert done.stdout == f"in\ngreen {job}.0 {pool.folder}\n"
    assert (done.returncode, done.stderr) == (7, "pipes\n")
    assert pool.cli("exec", job, input="echo $((6 * 7))").stdout == "42\n"
    data = os.urandom(3_000_000)
    assert pool.client.exec(job, ["cat"], input=data).stdout == data
    assert pool.client.exec(job, ["sh", "-c", "kill -9 $$"]).returncode == 137
    missing = pool.cli("exec", job, "--", "no-such-program", check=False)
    assert missing.returncode == 127 and "no-such-program" in missing.stderr
    assert_ends_well(pool, job)


def test_it_is_where_the_job_is(pool):
    facts = "pwd; umask; cat /proc/self/cgroup; grep Cpus_allowed /proc/self/status; env|sort"
    job = pool.shell(
        f"({facts}) > facts.new; mv facts.new facts; {UNTIL_TOLD}",
        should_transfer_files="YES",
        cpu_bind="cores",
        request_memory=200,
    )
    pool.until_started(job)
    wait = "until test -e facts; do sleep 0.05; done; cat facts"
    own = pool.client.exec(job, ["sh", "-c", wait]).stdout
    assert b"/scratch\n" in own and pool.client.exec(job, ["sh", "-c", facts]).stdout == own
    pool.client.remove(job)


def test_a_session_leaves_nothing_and_takes_nothing_with_it(pool, job):
    pool.client.exec(job, ["sh", "-c", STRAY])
    assert not is_alive(int(pool.read("stray")))
    with pytest.raises(MinipoolError, match="session was killed"):
        pool.client.exec(job, ["sh", "-c", "kill -9 $PPID; sleep 300"])
    assert_ends_well(pool, job)


def test_a_session_past_the_memory_limit_is_killed_alone(pool):
    job = pool.shell(UNTIL_TOLD, request_memory=100)
    pool.until_started(job)
    hog = "import time; data = b'x' * 400_000_000; time.sleep(300)"
    with pytest.raises(MinipoolError, match="memory limit"):
        pool.client.exec(job, [sys.executable, "-c", hog])
    assert_ends_well(pool, job)


def test_a_session_does_not_hide_that_the_job_ran_out_of_memory(pool):
    hog = f"{sys.executable} -c \"import time; data = b'x' * 400_000_000; time.sleep(300)\""
    job = pool.shell(f"{UNTIL_TOLD}; {hog}; sleep 300", request_memory=100)
    pool.until_started(job)
    with pytest.raises(MinipoolError):
        pool.client.exec(job, ["sh", "-c", "touch stop; sleep 300"])
    assert "memory" in pool.finish(job)["HoldReason"]


def test_a_session_ends_with_its_job(pool, job):
    done = pool.cli("exec", job, "--", "sh", "-c", f"{STRAY}; touch stop; sleep 300", check=False)
    assert done.returncode == 1 and "has stopped running" in done.stderr
    assert_ends_well(pool, job)
    assert not is_alive(int(pool.read("stray")))
    assert "is not running" in pool.cli("exec", job, "--", "true", check=False).stderr


def test_what_cannot_be_entered_is_named(pool, job):
    held = pool.shell("true", count=2, hold=True)
    for arguments, cause in (
        ([held.cluster], "has 2 jobs"),
        ([f"{held.cluster}.1"], "is not running"),
        ([job, "--node", 1], "only node 0"),
        ([999_999], "no job 999999"),
    ):
        assert cause in pool.cli("exec", *arguments, "--", "true", check=False).stderr
    pool.client.remove(held)


def test_a_job_has_only_so_many_sessions(pool, job):
    path = str(pool.folder / "socket")

    def ask(number):
        request = requests.Exec(job=(job, 0), token=f"{number:016x}", socket=path)
        return pool.client.session.call(request)

    with listen(path, 0o600):  # a client that never answers
        assert [ask(number) for number in (0, *range(MAX_SESSIONS))] == [1] * (MAX_SESSIONS + 1)
        with pytest.raises(MinipoolError, match=f"has {MAX_SESSIONS} sessions"):
            ask(MAX_SESSIONS)
        assert_ends_well(pool, job)


@pytest.mark.parametrize("way", ["exec", "run"])
def test_a_shell_has_a_real_terminal(pool, job, screen, way):
    start = ["exec", job] if way == "exec" else ["run", "--pty"]
    shell = screen(MINIPOOL, *start, "--", "bash", "--norc")
    shell.type("unset HISTFILE; echo $TERM $(stty size < /dev/tty)\r")
    shell.expect("vt100 33 111")
    loop = "trap 'stty size' WINCH; trap 'exit 9' INT; echo re''ady; while :; do sleep 0.1; done"
    shell.type(f'sh -c "{loop}"\r')
    shell.expect("ready")
    termios.tcsetwinsize(shell.master, (40, 120))
    shell.expect("40 120")
    shell.type("\x03")
    shell.type("echo code $?; sh -c 'echo re''ady; exec sleep 300'\r")
    shell.expect("code 9")
    shell.expect("ready")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("kill -9 %1; wait; exit 5 || exit 5\r")
    assert shell.process.wait(30) == 5 and shell.is_restored()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_client_leaves_nothing(pool, job, screen, number):
    sockets = set((pool.home / "output").iterdir())
    shell = screen(MINIPOOL, "exec", job, "--", "sh", "-c", f"{STRAY}; echo ready; sleep 300")
    shell.expect("ready")
    helpers = [child.pid for child in psutil.Process(shell.process.pid).children()]
    assert not shell.is_restored()
    shell.process.send_signal(number)
    until(shell.is_restored)
    until(lambda: not any(map(is_alive, [int(pool.read("stray")), *helpers])))
    assert set((pool.home / "output").iterdir()) <= sockets
    assert_ends_well(pool, job)


def test_run_gives_a_terminal_even_from_a_pipe(pool):
    done = pool.cli("run", "--pty", "--", "sh", "-c", "test -t 1 && wc -l", input="a\nb\n")
    assert done.stdout.split()[-1] == "2"
    assert pool.run("sh", "-c", "minipool run --pty -- yes | head -1") == "y\n"
    ranks = pool.cli("run", "--pty", "--cpus", 2, "--", MINIPOOL, "mpiexec", "printenv", "RANK")
    assert sorted(ranks.stdout.split()) == ["0", "1"]
    for flags in (["-n", 2], ["--detach"], ["--set", "output=x"]):
        assert "--pty" in pool.cli("run", "--pty", *flags, "--", "true", check=False).stderr


def test_an_evicted_terminal_job_is_over(pool, screen):
    shell = screen(MINIPOOL, "run", "--pty", "--", "sh", "-c", "echo job $MINIPOOL_JOB.; sleep 300")
    shell.expect("job ")
    [ad] = pool.client.query(constraint='ClientStreams == "stdout,stdin,window" && JobStatus == 2')
    pool.client.vacate(ad["ClusterId"])
    shell.expect("was evicted")
    assert shell.process.wait(30) == 1 and shell.is_restored()
    assert pool.ad(ad["ClusterId"])["JobStatus"] == 3


def test_condor_commands(pool, job, screen):
    pool.cli("condor-shims", "bin")
    said = pool.run("bin/condor_ssh_to_job", f"{job}.0", "echo", "-n", "$COLOUR | tr g G")
    assert said == "Green"
    pool.write("in.txt", "from the input\n")
    pool.write("i.sub", "executable = /bin/false\ntransfer_input_files = in.txt\nqueue 3\n")
    shell = screen("bin/condor_submit", "-interactive", "should_transfer_files=YES", "i.sub")
    shell.type("unset HISTFILE; cat in.txt; echo made > out.txt; exit\r")
    shell.expect("from the input")
    assert shell.process.wait(30) == 0 and pool.read("out.txt") == "made\n"
