#!/bin/sh
# Installs what tests/cluster needs from Debian (needs root or sudo), and leaves no service running.
# Tests whose tool is missing skip. Arguments name further packages.
set -eu

packages="iproute2 munge python3-venv shellcheck slurm-client slurmctld slurmd systemd util-linux vagrant $*"

missing=""
for package in $packages; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0
[ "$(id -u)" = 0 ] || exec sudo sh "$0" "$@"

# Debian starts a service when it installs one, unless this file forbids it.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
fi

# One unreachable third-party source must not stop the rest.
apt-get -qq -o DPkg::Lock::Timeout=300 update || true
# shellcheck disable=SC2086  # a list of words
DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y \
    --no-install-recommends $missing >/dev/null
