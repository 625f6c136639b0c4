#!/bin/sh
# Unpacks Debian's Prometheus into a cache folder, for the test that scrapes the dashboard.
# Nothing is installed, and no service starts. Without it that test skips.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/minipool-tests/prometheus

if [ ! -x "$cache/usr/bin/prometheus" ]; then
    mkdir -p "$cache"
    cd "$cache"
    apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq || true
    apt-get -qq -o "APT::Sandbox::User=$(id -un)" download prometheus
    dpkg-deb -x prometheus_*.deb .
    rm prometheus_*.deb
fi
"$cache/usr/bin/prometheus" --version
