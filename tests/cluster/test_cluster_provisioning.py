"""provision.sh with the real pip, on test hosts whose `systemctl` is a stand-in."""

import sysconfig

import pytest

from tests.cluster.hosts import POOL_HOME
from tests.cluster.upgrades import NEXT_RELEASE, copy_source, daemons, jobs_that_run_on
from tests.harness import REPOSITORY, until

PREFIX = "/srv/env"
SYSTEMCTL = r"""
#!/usr/bin/env python3
import fcntl, os, re, socket, subprocess, sys

verb, unit = ([word for word in sys.argv[1:] if word != "--quiet"] * 2)[:2]
print(verb, file=open("/run/calls", "a"), flush=True)
active = open("/run/active", "a")  # the main process keeps it locked


def command(key):
    text = open("/etc/systemd/system/" + unit).read()
    return re.search(f"^{key}=(.*)", text, re.M)[1].split()


def is_active():
    return subprocess.call(["flock", "--nonblock", active.name, "true"]) != 0


if verb in ("stop", "restart") and is_active():
    subprocess.run(command("ExecStop"), env={}, stdout=active)
    subprocess.run(["flock", active.name, "true"])
if verb in ("start", "restart") and not is_active():
    fcntl.flock(active, fcntl.LOCK_EX)
    ready = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    ready.bind("\0ready")
    ready.settimeout(0.05)
    how = {"stdout": active, "stderr": active, "env": {"NOTIFY_SOCKET": "@ready"}}
    main = subprocess.Popen(command("ExecStart"), stdin=subprocess.DEVNULL, **how)
    while main.poll() is None:
        try:
            ready.recv(100)
            sys.exit(0)
        except TimeoutError:
            pass
    sys.exit("Job failed.")
sys.exit(verb == "is-enabled" or (verb == "is-active" and not is_active()))
"""


def add_host(lab, name):
    host = lab.add(name)
    host.sh("mkdir -p /run/systemd/system")
    host.write("/usr/local/bin/systemctl", SYSTEMCTL)
    return host


def provision(head, *options, source=REPOSITORY, **how):
    return head.run("sh", f"{source}/deploy/provision.sh", "head", *options, **how)


def starts_and_stops(host):
    return [
        verb for verb in host.read("/run/calls").split() if verb in ("start", "stop", "restart")
    ]


def installation(host):
    """Every file that provision.sh writes, and the release that the command runs."""
    files = "/etc/minipool /etc/systemd/system/minipool* /usr/local/bin/minipool"
    return host.sh(f"""
        find {files} {PREFIX}/bin -type f -exec cksum {{}} + | sort; ls -A {PREFIX}
        /usr/local/bin/minipool --version""")


@pytest.fixture(scope="module")
def hosts(shared_lab):
    """The head's environment borrows pip and the dependencies from the one that runs the tests."""
    pytest.importorskip("pip")
    pytest.importorskip("hatchling")
    head, worker = add_host(shared_lab, "head"), add_host(shared_lab, "worker")
    head.sh(f"python -m venv --without-pip {PREFIX}; install /dev/null {PREFIX}/bin/pip")
    head.sh(f"cd {PREFIX}/lib/*/site-packages; echo {sysconfig.get_path('purelib')} >tests.pth")
    # pip reads "no-build-isolation = false" as "do not isolate".
    head.write("/etc/pip.conf", "[global]\nno-index = true\nno-build-isolation = false\n")
    said = provision(head, "--prefix", PREFIX, "--home", POOL_HOME, "--listen", head.address).stdout
    said += worker.provision("worker", "--token", head.cli("invite").stdout).stdout
    assert "down" not in said
    return head, worker


@pytest.fixture
def head(hosts):
    until(lambda: hosts[0].machines() == {"worker"})
    return hosts[0]


def test_the_daemons_start_once_in_the_unit_and_a_repeat_changes_nothing(hosts, head):
    before = daemons(head), installation(head)
    provision(head)
    hosts[1].provision("worker")
    assert (daemons(head), installation(head)) == before
    assert head.json("invite")["addresses"] == [head.address]
    for host in hosts:
        assert starts_and_stops(host) == ["start"] and "\nenable" in host.read("/run/calls")
        assert any("up --foreground" in line for line in host.processes().values())


def test_a_failure_leaves_the_old_pool_and_its_files(head):
    before = daemons(head), installation(head)
    copy_source(head, REPOSITORY, "/srv/no-dependency", dependency="no-such-package")
    copy_source(head, REPOSITORY, "/srv/broken")
    head.sh("echo 'import no_such_module' >/srv/broken/minipool/daemons/negotiator/core.py")
    head.write("bad.conf", "NEGOTIATOR_INTERVAL = (\n")
    for options, source, cause in [
        ([], "/srv/no-dependency", "no-such-package"),
        ([], "/srv/broken", "no_such_module"),
        (["--listen", "10.77.0.200"], REPOSITORY, "Cannot listen"),
        (["--listen", "127.0.0.1"], REPOSITORY, "would cut off worker"),
        (["--config", "bad.conf"], REPOSITORY, "bad.conf"),
        (["--home", "/srv/other"], REPOSITORY, f"running in {POOL_HOME}"),
        (["--restore", "bad.conf"], REPOSITORY, f"a pool in {POOL_HOME}"),
    ]:
        failed = provision(head, *options, source=source, check=False)
        assert failed.returncode and cause in failed.stderr, failed.stderr
        assert (daemons(head), installation(head)) == before, cause


def test_a_release_that_fails_only_when_it_starts_is_taken_back(hosts, head):
    before = installation(head)
    copy_source(head, REPOSITORY, "/srv/broken")
    main = "/srv/broken/minipool/daemons/negotiator/__main__.py"
    head.write(main, "if __name__ == '__main__':\n    raise SystemExit('no good')\n")
    with jobs_that_run_on(head, hosts[1:]):
        failed = provision(head, source="/srv/broken", check=False)
    assert failed.returncode and "no good" in failed.stderr, failed.stderr
    assert installation(head) == before
    assert head.cli("run", "--", "echo", "up").stdout == "up\n"


def test_an_upgrade_evicts_nothing_and_keeps_the_packages_of_jobs(hosts, head):
    head.sh(f"cd {PREFIX}/lib/*/site-packages; touch for_jobs.py")
    copy_source(head, REPOSITORY, "/srv/next")
    calls = starts_and_stops(head)
    with jobs_that_run_on(head, hosts[1:]):
        provision(head, source="/srv/next")
    assert starts_and_stops(head) == calls
    assert NEXT_RELEASE in head.sh("/usr/local/bin/minipool --version")
    assert NEXT_RELEASE in str(head.json("status", "--daemons"))
    head.sh(f"{PREFIX}/bin/python -c 'import for_jobs'; test ! -e {PREFIX}/.staged")


def test_a_head_restored_on_another_machine_keeps_its_queue_and_settings(shared_lab, head):
    head.write("own.conf", "MAX_JOBS_PER_OWNER = 77\n")
    provision(head, "--no-install", "--config", "own.conf")
    job = head.submit("executable = /bin/true\nhold = true\nqueue")
    head.cli("backup", "pool.tar.gz")
    other = add_host(shared_lab, "other")
    other.path("pool.tar.gz").write_bytes(head.path("pool.tar.gz").read_bytes())

    failed = other.provision("head", "--restore", "pool.tar.gz", check=False)
    assert failed.returncode and "--listen" in failed.stderr, failed.stderr
    other.provision("head", "--restore", "pool.tar.gz", "--listen", other.address)
    other.write("more.conf", "MAX_JOBS_PER_SUBMISSION = 7\n")
    other.provision("head", "--config", "more.conf")
    assert other.ad(job)["JobStatus"] == 5
    limits = other.cli("config", "get", "MAX_JOBS_PER_OWNER", "MAX_JOBS_PER_SUBMISSION").stdout
    assert limits.split() == ["77", "7"]
