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
unshare --mount mmdebstrap --quiet --variant=required --include=$packages bookworm root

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
compile = false
PIP
cp -r "$repository/minipool" root/root/minipool

cp /usr/share/rubygems-integration/all/gems/vagrant-*/keys/vagrant.pub root/root/vagrant.pub
env -i PATH=/usr/sbin:/usr/bin chroot root sh -eu <<'GUEST'
python3 -m venv /opt/minipool
/opt/minipool/bin/pip install --quiet /opt/wheels/*.whl

# Compiling is most of what is left of pip's time. So all bytecode is made here, and kept apart
# from the sources. minipool's goes by their hashes, and so suits any copy that is installed later.
packages=/opt/minipool/lib/python3.11/site-packages
echo 'import sys; sys.pycache_prefix = "/opt/bytecode"' >$packages/bytecode.pth
/opt/minipool/bin/python -m compileall -q /usr/lib/python3.11 $packages
mv /root/minipool $packages
/opt/minipool/bin/python -m compileall -q --invalidation-mode checked-hash $packages/minipool
rm -r $packages/minipool
ln -s . /opt/bytecode/opt/minipool/.staged

useradd --create-home --shell /bin/bash vagrant
install -d -m 700 -o vagrant /home/vagrant/.ssh
install -m 600 -o vagrant /root/vagrant.pub /home/vagrant/.ssh/authorized_keys
echo 'vagrant ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/vagrant
echo '/dev/vda / ext4 defaults 0 1' >/etc/fstab
# The kernel's command line names the guest, which spares Vagrant its many steps to rename it.
echo '127.0.0.1 localhost' >/etc/hosts
printf '#!/bin/sh\nsed -i "1a 127.0.1.1 $(hostname)" /etc/hosts; rm "$0"\n' >/etc/rc.local
chmod +x /etc/rc.local
printf 'auto lo eth0\niface lo inet loopback\niface eth0 inet dhcp\n' >/etc/network/interfaces
truncate --size 0 /etc/hostname /etc/machine-id /etc/resolv.conf
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer fstrim.timer
GUEST

cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root disk.raw 6G >/dev/null
qemu-img convert -O qcow2 disk.raw box.img
echo '{"provider": "libvirt", "format": "qcow2", "virtual_size": 6}' >metadata.json
tar --create --remove-files --file debian12.box metadata.json box.img
rm -r --one-file-system root disk.raw requirements.txt
