"""Test hosts: each has its own network, host name, processes, accounts and files, on one bridge.

None of the namespaces has a name, and the bridge is in one of its own. So runs cannot clash, and
all of it goes when the tests end, however they end. A host keeps its files in /srv.
"""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.harness import REPOSITORY, until

NETWORK = "10.77.0"
POOL_HOME = "/srv/pool"
# Unlike the Python that runs the tests, one that every account can run.
SYSTEM_PYTHON = Path("/usr/bin/python{}.{}".format(*sys.version_info))

_BOOT = """
set -e
hostname "$1"
for folder in /srv /run /dev/shm /sys/fs/cgroup; do mount -t tmpfs -o mode=755 none $folder; done
chmod 1777 /dev/shm
for folder in /etc /usr/local/bin /var/log; do
    layer=/srv/.layers$folder
    mkdir -p $layer/upper $layer/work
    mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work none $folder
done
mount -t sysfs none /sys
rm -rf /etc/minipool
printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n' "$1" >/etc/hosts
ip link set lo up
mkdir -p /srv/home /srv/work
echo ready
# As process 1 it reaps orphans, and takes every process of the host with it when stdin closes.
exec env --ignore-signal=CHLD cat
"""


class Machine:
    """What tests do on another machine. A subclass has a `name`, and says how a `command` runs."""

    patience = 100

    def run(self, *argv, check=True, input=None, **how):
        pipes = {"input": input or "", "capture_output": True, "text": True}
        done = subprocess.run(self.command(argv, **how), timeout=self.patience, **pipes)
        assert 'minipool/cli/main.py", line' not in done.stderr, done.stderr
        assert not check or done.returncode == 0, f"{self.name}: {argv}: {done.stdout}{done.stderr}"
        return done

    def sh(self, script, **how):
        return self.run("sh", "-ec", script, **how).stdout

    def cli(self, *arguments, **how):
        return self.run("minipool", *arguments, **how)

    def refusal(self, *arguments, **how):
        """What a command that must fail says."""
        done = self.cli(*arguments, check=False, **how)
        assert done.returncode, f"{arguments} succeeded: {done.stdout}"
        return done.stderr

    def json(self, *arguments, **how):
        return json.loads(self.cli(*arguments, "--json", **how).stdout)

    def write(self, name, text, **how):
        script = (
            'mkdir -p "$(dirname "$1")"; cat >"$1"; if grep -q "^#!" "$1"; then chmod +x "$1"; fi'
        )
        self.run("sh", "-ec", script, "sh", name, input=textwrap.dedent(text).lstrip("\n"), **how)

    def submit(self, text, **how):
        """Returns the cluster's number."""
        return self.json("submit", "-", input=textwrap.dedent(text) + "\n", **how)["cluster"]

    def ad(self, job, **how):
        return (self.json("q", job, **how) or self.json("history", job, **how))[0]

    def machines(self):
        return {ad["Machine"] for ad in self.json("status")}


class Host(Machine):
    def __init__(self, name):
        self.name = name
        kinds = ["--net", "--uts", "--ipc", "--mount", "--pid", "--kill-child", "--mount-proc"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._holder = subprocess.Popen(["unshare", *kinds, "sh", "-c", _BOOT, "sh", name], **pipes)
        if (said := self._holder.stdout.readline()) != b"ready\n":
            self.destroy()
            raise OSError(said.decode())
        holder = self._holder.pid
        self.pid = int(Path(f"/proc/{holder}/task/{holder}/children").read_text())
        self.prefix = f"/srv/minipool-{self.pid}"  # so the pool's Python is at no two hosts' path

    def command(self, argv, user="root", home=None, cwd=None):
        own = "/srv/work" if user == "root" else f"/srv/home/{user}"
        path = f"{self.prefix}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
        variables = [f"PATH={path}", f"HOME={own}", f"MINIPOOL_HOME={home or POOL_HOME}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        enter = ["nsenter", "--all", f"--target={self.pid}", *become]
        return [*enter, "env", "-i", "-C", cwd or own, *variables, *map(str, argv)]

    def path(self, name):
        """A file of the host, as the tests reach it."""
        return Path(f"/proc/{self.pid}/root{os.path.join('/srv/work', name)}")

    def read(self, name):
        return self.path(name).read_text() if self.path(name).exists() else ""

    def add_account(self, name):
        self.sh(f"useradd --user-group --home-dir /srv/home/{name} {name}")
        self.sh(f"install -d -m 700 -o {name} -g {name} /srv/home/{name}")

    def install(self):
        """A virtual environment that shares the packages of the one that runs the tests."""
        python = SYSTEM_PYTHON if SYSTEM_PYTHON.exists() else Path(sys.executable).resolve()
        self.write(f"{self.prefix}/pyvenv.cfg", f"home = {python.parent}\n")
        main = "from minipool.cli.main import main\nmain()\n"
        self.write(f"{self.prefix}/bin/minipool", f"#!{self.prefix}/bin/python\n{main}")
        for name in ("python", "python3"):
            self.path(f"{self.prefix}/bin/{name}").symlink_to(python)
        self.path(f"{self.prefix}/lib").symlink_to(Path(sys.prefix, "lib"))

    def provision(self, role, *options, **how):
        places = ("--no-install", "--prefix", self.prefix, "--home", POOL_HOME)
        return self.run(REPOSITORY / "deploy/provision.sh", role, *places, *options, **how)

    def processes(self):
        """Their ids on this host, and their command lines."""
        found = {}
        for folder in self.path("/proc").glob("[0-9]*"):
            try:
                found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
            except OSError:
                continue
        return {pid: line for pid, line in found.items() if pid != 1 and line}

    def lose_power(self):
        """Every process stops at once. The files stay."""
        pids = shlex.join(map(str, self.processes()))
        self.sh(f"kill -STOP {pids} || true; kill -KILL {pids} || true")
        until(lambda: not self.processes(), what=f"the processes of {self.name} to end")

    def bytes_sent(self):
        return int(self.read("/sys/class/net/eth0/statistics/tx_bytes"))

    def daemon_logs(self):
        logs = sorted(self.path("/srv").glob("**/log/*.log"))
        texts = (f"--- {self.name} {log.name}\n{log.read_text(errors='replace')}" for log in logs)
        return "".join(texts)

    def destroy(self):
        self._holder.communicate(timeout=30)


class Lab:
    def __init__(self):
        self.hosts = []
        self._switch = Host("switch")
        self._switch.sh("ip link add bridge0 type bridge; ip link set bridge0 up")

    def add(self, name):
        host = Host(name)
        self.hosts.append(host)
        host.address, host.port = f"{NETWORK}.{len(self.hosts)}", f"port{len(self.hosts)}"
        ends = f"{host.port} netns {self._switch.pid} type veth peer eth0 netns {host.pid}"
        subprocess.run(["ip", "link", "add", *ends.split()], check=True)
        host.sh(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        self.plug(host)
        host.install()
        return host

    def plug(self, host):
        self._switch.sh(f"ip link set {host.port} master bridge0 up")

    def cut_off(self, host):
        """Its packets vanish at the switch. The host still sees a live link."""
        self._switch.sh(f"ip link set {host.port} nomaster")

    def check_logs(self):
        logs = "".join(host.daemon_logs() for host in self.hosts)
        print(logs)
        assert "Traceback" not in logs

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.check_logs()
        finally:
            for host in (*self.hosts, self._switch):
                host.destroy()


def new_lab():
    """Skips the test where there can be no test hosts."""
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("test hosts need root on Linux")
    if sys.prefix == sys.base_prefix:
        pytest.skip("test hosts borrow the packages of a virtual environment")
    try:
        return Lab()
    except OSError as error:
        pytest.skip(f"cannot make test hosts here (see tests/cluster/get_tools.sh): {error}")


def provision_pool(lab, workers, old_platform=()):
    """A head and these workers, set up as Vagrant does it. Each worker offers two CPUs."""
    head = lab.add("head")
    head.provision("head")
    token = head.cli("invite").stdout
    hosts = [lab.add(name) for name in workers]
    for host in hosts:
        # The hosts share one machine's cores, and would all bind their jobs to the first.
        host.write("size.conf", "NUM_CPUS = 2\nMEMORY = 2048\nASSIGN_CPU_AFFINITY = false\n")
        old = ["--config", REPOSITORY / "deploy/config/old-platform.conf"] * (
            host.name in old_platform
        )
        host.provision("worker", "--token", "-", "--config", "size.conf", *old, input=token)
    return head, *hosts
