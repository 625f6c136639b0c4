#!/bin/sh
# Installs Debian's Chromium for the dashboard's browser tests (needs root or sudo).
# Without it those tests skip.
set -eu

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

if ! command -v chromium >/dev/null; then
    # One unreachable third-party source must not stop the rest.
    as_root apt-get -o DPkg::Lock::Timeout=300 update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq -y \
        --no-install-recommends chromium fonts-dejavu-core
fi
