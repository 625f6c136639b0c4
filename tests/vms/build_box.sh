#!/bin/sh
# Builds, in FOLDER, a Debian 12 box for vagrant-libvirt whose guests need no outside network.
# It has no boot loader: qemu is given FOLDER/vmlinuz and FOLDER/initrd.
# Usage: build_box.sh FOLDER
set -eu
umask 022
repository=$(cd "$(dirname "$0")/../.." && pwd)
cd "$1"

packages=dbus-user-session,ifupdown,iproute2,isc-dhcp-client,libpam-systemd,linux-image-cloud-amd64
packages=$packages,openssh-server,procps,python3-venv,rsync,sudo,systemd-sysv,udev
mmdebstrap --quiet --variant=required --include=$packages bookworm root

# pip takes many minutes under emulation, so the dependencies are installed here, at full speed.
# provision.sh still builds and installs minipool itself in each guest.
python3 - "$repository/pyproject.toml" >requirements.txt <<'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    settings = tomllib.load(file)
project, build = settings["project"], settings["build-system"]
print(*project["dependencies"], *project["optional-dependencies"]["mpich"], *build["requires"], sep="\n")
PYTHON
python3 -m pip download --quiet --dest root/opt/wheels --only-binary :all: --python-version 3.11 \
    --requirement requirements.txt
# pip reads "no-build-isolation = false" as "do not isolate".
cat >root/etc/pip.conf <<'PIP'
[global]
no-index = true
find-links = /opt/wheels
no-build-isolation = false
PIP

cp /usr/share/rubygems-integration/all/gems/vagrant-*/keys/vagrant.pub root/root/vagrant.pub
env -i PATH=/usr/sbin:/usr/bin chroot root sh -eu <<'GUEST'
python3 -m venv /opt/minipool
/opt/minipool/bin/pip install --quiet /opt/wheels/*.whl
useradd --create-home --shell /bin/bash vagrant
install -d -m 700 -o vagrant /home/vagrant/.ssh
install -m 600 -o vagrant /root/vagrant.pub /home/vagrant/.ssh/authorized_keys
echo 'vagrant ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/vagrant
echo '/dev/vda / ext4 defaults 0 1' >/etc/fstab
echo debian >/etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 debian\n' >/etc/hosts
printf 'auto lo eth0\niface lo inet loopback\niface eth0 inet dhcp\n' >/etc/network/interfaces
truncate --size 0 /etc/machine-id /etc/resolv.conf
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer fstrim.timer
GUEST

cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root disk.raw 6G >/dev/null
qemu-img convert -O qcow2 disk.raw box.img
echo '{"provider": "libvirt", "format": "qcow2", "virtual_size": 6}' >metadata.json
tar --create --remove-files --file debian12.box metadata.json box.img
rm -r --one-file-system root disk.raw requirements.txt
