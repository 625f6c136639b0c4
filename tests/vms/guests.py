"""The Vagrantfile's machines, emulated under a libvirt that has namespaces of its own.

Its network has no route out, and what it writes to /etc, /run and /var stays in one folder. Every
guest ends with the process that made the `Hypervisor`, however that ends.
"""

import os
import shlex
import subprocess
from pathlib import Path

from tests.cluster.hosts import Machine
from tests.harness import REPOSITORY, until

ADDRESSES = {"head": "192.168.56.10", "worker1": "192.168.56.11", "worker2": "192.168.56.12"}
BOX = "local/debian12"
PATIENCE = 900  # seconds for one step, as emulation on a busy host is very slow

_BOOT = """
set -e
for folder in /etc /var/cache /var/lib /var/log; do
    mkdir -p layers$folder/upper layers$folder/work
    mount -t overlay -o lowerdir=$folder,upperdir=layers$folder/upper,workdir=layers$folder/work \\
        none $folder
done
mount -t tmpfs none /run
mount -t sysfs none /sys
mkdir -p /etc/libvirt /var/lib/libvirt /var/log/libvirt images
mount --bind images /var/lib/libvirt
mkdir -p /var/lib/libvirt/images
ip link set lo up
# libvirt looks this account up, though it runs qemu as root.
id libvirt-qemu >/dev/null 2>&1 || useradd --system --user-group libvirt-qemu
cat >/etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
remember_owner = 0
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
max_core = 0
END
printf 'auth_unix_ro = "none"\\nauth_unix_rw = "none"\\n' >/etc/libvirt/libvirtd.conf
libvirtd --daemon
echo ready
# As process 1 it reaps orphans, and takes libvirtd and the guests with it when stdin closes.
exec env --ignore-signal=CHLD cat
"""

# Vagrant reads this before the project's Vagrantfile, which is used as it is.
_SETTINGS = """
Vagrant.configure("2") do |config|
  config.ssh.insert_key = false
  config.vm.boot_timeout = {patience}
  config.vm.provider :libvirt do |libvirt|
    libvirt.driver = "qemu"
    libvirt.cpu_mode = "custom"
    libvirt.cpu_model = "Nehalem"
    libvirt.kernel = "{folder}/vmlinuz"
    libvirt.initrd = "{folder}/initrd"
    libvirt.disk_driver cache: "unsafe"
    libvirt.graphics_type = "none"
    libvirt.video_type = "none"
    libvirt.video_vram = 0
    libvirt.management_network_mode = "none"
  end
  # With norandmaps, qemu translates a library's code once, and not again for each process.
  kernel = "root=/dev/vda rw quiet net.ifnames=0 mitigations=off norandmaps"
  {names}.each do |name|
    config.vm.define name do |box|
      box.vm.provider :libvirt do |libvirt|
        libvirt.cmd_line = kernel + " systemd.hostname=" + name
      end
    end
  end
end
"""


class Hypervisor:
    """libvirt and Vagrant, with their files in `folder`. They run during a `with` block."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._pid_file = self.folder / "hypervisor.pid"

    def __exit__(self, *_):
        self._holder.communicate(timeout=PATIENCE)

    def __enter__(self):
        subprocess.run([Path(__file__).with_name("build_box.sh"), self.folder], check=True)
        kinds = ["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", *kinds, "sh", "-c", _BOOT], cwd=self.folder, **pipes)
        assert holder.stdout.readline() == b"ready\n"
        self._holder = holder
        self._pid_file.write_text(
            Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text()
        )
        (self.folder / "vagrant").mkdir(exist_ok=True)
        settings = _SETTINGS.format(folder=self.folder, patience=PATIENCE, names=[*ADDRESSES])
        (self.folder / "vagrant/Vagrantfile").write_text(settings)
        self.run("vagrant", "box", "add", "--name", BOX, self.folder / "debian12.box")
        return self

    def command(self, *argv):
        variables = {
            "PATH": os.defpath + ":/usr/sbin",
            "HOME": self.folder,
            "LANG": "C.UTF-8",
            "LIBVIRT_DEFAULT_URI": "qemu:///system",
            "MINIPOOL_BOX": BOX,
            "VAGRANT_CHECKPOINT_DISABLE": 1,
            "VAGRANT_DEFAULT_PROVIDER": "libvirt",
            "VAGRANT_DOTFILE_PATH": self.folder / "machines",
            "VAGRANT_HOME": self.folder / "vagrant",
        }
        target = self._pid_file.read_text().strip()
        enter = ["nsenter", "--net", "--mount", "--pid", f"--target={target}"]
        settings = (f"{name}={value}" for name, value in variables.items())
        return [*enter, "env", "-i", "-C", REPOSITORY, *settings, *map(str, argv)]

    def run(self, *argv):
        """Shows all that a command says, and returns it. It must succeed."""
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        said = ""
        with subprocess.Popen(self.command(*argv), text=True, **pipes) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                said += line
        assert process.returncode == 0, argv
        return said


class Guest(Machine):
    patience = PATIENCE

    def __init__(self, hypervisor, name):
        self.hypervisor, self.name, self.address = hypervisor, name, ADDRESSES[name]
        self.unit = "minipool-head" if name == "head" else "minipool-worker"

    def command(self, argv, user="root"):
        """Runs in the account's home folder, with the environment that a login would have."""
        script = f". /etc/profile; exec {shlex.join(map(str, argv))}"
        become = ["sudo", "--set-home"] if user == "root" else []
        return self._ssh("vagrant@" + self.address, shlex.join([*become, "sh", "-c", script]))

    def _ssh(self, *arguments):
        folder = self.hypervisor.folder
        options = (
            f"IdentityFile={folder}/vagrant/insecure_private_key",
            "BatchMode=yes",
            "ConnectTimeout=60",
            "ControlMaster=auto",
            "ControlPath=/run/ssh-%h",
            "ControlPersist=yes",
            "LogLevel=ERROR",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        )
        return self.hypervisor.command("ssh", "-Fnone", *(f"-o{o}" for o in options), *arguments)

    def hang_up(self):
        """Drops the shared connection, which would hang if the guest vanished."""
        subprocess.run(self._ssh("-Oexit", self.address), capture_output=True)

    def provision(self, *options, source="/vagrant", **how):
        role = self.unit.removeprefix("minipool-")
        return self.run("sh", f"{source}/deploy/provision.sh", role, *options, **how)

    def reboot(self):
        """Returns when the unit has started again."""

        def boot_id():
            return self.run("cat", "/proc/sys/kernel/random/boot_id", check=False).stdout

        before = boot_id()
        self.run("systemctl", "reboot", check=False)
        self.hang_up()
        until(lambda: boot_id() not in ("", before), PATIENCE, pause=5)
        until(lambda: self.state() == "active", PATIENCE, pause=5)

    def state(self):
        return self.run("systemctl", "is-active", self.unit, check=False).stdout.strip()
