#!/bin/sh
# Prints the path of a CRIU that works on recent kernels, which Debian 12's own does not.
# Debian 13's package and its libraries are unpacked into a cache folder, from the Debian mirror
# that apt already uses. Nothing is installed. Put the path in MINIPOOL_TEST_CRIU, or leave it:
# the tests look in that folder too.
set -eu

suite=trixie
cache=${XDG_CACHE_HOME:-$HOME/.cache}/minipool-tests/criu

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands this, not the shell
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | head -n 1
}

private_apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$cache/apt/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::State::status=$cache/apt/status" \
        -o "Dir::Cache=$cache/apt" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
}

unpack() {
    [ -n "$(debian_mirror)" ] || apt-get update -qq || true
    mirror=$(debian_mirror)
    if [ -z "$mirror" ]; then
        echo "apt has no Debian source here, so CRIU cannot be fetched."
        exit 1
    fi
    mkdir -p "$cache/apt/lists/partial" "$cache/apt/archives/partial" "$cache/root"
    : >"$cache/apt/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
        >"$cache/apt/sources.list"
    private_apt update
    private_apt install -y --download-only --no-install-recommends criu
    for package in "$cache"/apt/archives/criu_*.deb "$cache"/apt/archives/lib*.deb; do
        dpkg-deb -x "$package" "$cache/root"
    done
    rm -rf "$cache/apt"
}

write_wrapper() {
    cat >"$cache/criu" <<'WRAPPER'
#!/bin/sh
root=${0%/*}/root
for loader in "$root"/usr/lib/*-linux-gnu/ld-linux*; do
    exec "$loader" --library-path "${loader%/*}" "$root/usr/sbin/criu" "$@"
done
WRAPPER
    chmod +x "$cache/criu"
}

if [ ! -x "$cache/criu" ]; then
    unpack >&2
    write_wrapper
fi
"$cache/criu" --version >&2
echo "$cache/criu"
