#!/bin/sh
# Makes this Linux machine the head or a worker of a pool. Run it as root, from a copy of the source.
# It is safe to repeat: the daemons are restarted only if the source or the options have changed.
set -eu
umask 022

usage="Usage: provision.sh head [--listen ADDR[:PORT]] [--user NAME]... [OPTION]...
       provision.sh worker [--token TOKEN|-] [--name NAME] [OPTION]...
  --config FILE   copy FILE into /etc/minipool/config.d; may be repeated
  --prefix DIR    the virtual environment (default /opt/minipool)
  --home DIR      keys, queue and sandboxes (default /var/lib/minipool)
  --no-install    minipool is already installed in the prefix"

deploy=$(cd "$(dirname "$0")" && pwd)
source=$(dirname "$deploy")
etc=/etc/minipool
minipool=/usr/local/bin/minipool
newline='
'

fail() {
    printf 'provision.sh: %s\n' "$1" >&2
    exit 1
}

read_options() {
    role=${1:-}
    listen=0.0.0.0 users='' token='' name='' configs='' install=yes
    prefix=/opt/minipool home=/var/lib/minipool
    case $role in
    head | worker) shift ;;
    -h | --help) echo "$usage" && exit ;;
    *) fail "name a role.$newline$usage" ;;
    esac
    while [ $# -gt 0 ]; do
        if [ "$1" = --no-install ]; then
            install=''
            shift
            continue
        fi
        [ $# -ge 2 ] || fail "$1 needs a value.$newline$usage"
        case $role$1 in
        head--listen) listen=$2 ;;
        head--user) users="$users $2" ;;
        worker--token) token=$2 ;;
        worker--name) name=$2 ;;
        *--prefix) prefix=$(realpath -m "$2") ;;
        *--home) home=$(realpath -m "$2") ;;
        *--config)
            [ -f "$2" ] || fail "there is no file $2"
            configs=$configs$2$newline
            ;;
        *) fail "a $role takes no $1.$newline$usage" ;;
        esac
        shift 2
    done
    [ "$token" != - ] || token=$(cat)
    [ "$(id -u)" = 0 ] || fail "run this as root."
    if [ "$role" = worker ] && [ -z "$token" ] && [ ! -e "$home/contact.json" ]; then
        fail "a new worker needs --token, from \`minipool invite\` on the head."
    fi
    if [ -e "$etc/head.conf" ] || [ -e "$etc/worker.conf" ]; then
        [ -e "$etc/$role.conf" ] || fail "this machine has the other role. See $etc."
    fi
    unit=minipool-$role.service
    export MINIPOOL_HOME="$home"
}

has_systemd() {
    [ -d /run/systemd/system ]
}

is_running() {
    [ -e "$home/run/master.pid" ] && ! flock --shared --nonblock "$home/run/master.pid" true
}

stop() {
    if has_systemd && systemctl --quiet is-active "$unit"; then
        systemctl stop "$unit"
    elif is_running; then
        "$minipool" down
    fi
}

# What a running daemon cannot take up by `reconfig`.
fingerprint() {
    printf '%s\n' "$listen" "$prefix" "$home"
    if [ -n "$install" ]; then
        (cd "$source" && find pyproject.toml minipool -type f ! -name '*.pyc' -exec cksum {} +) |
            sort | cksum
    fi
}

install_package() {
    if ! python3 -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
        apt-get -qq -o DPkg::Lock::Timeout=300 update
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y python3-venv
    fi
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "python3 must be 3.11 or newer."
    [ -x "$prefix/bin/pip" ] || python3 -m venv "$prefix"
    extra='[mpich]'
    [ ! -e "$prefix/bin/mpiexec" ] || extra='' # the wheel would overwrite the MPI that is there
    "$prefix/bin/pip" install --quiet --disable-pip-version-check "$source$extra"
}

quoted() {
    printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"
}

install_files() {
    install -d "$etc/config.d" /etc/profile.d /etc/systemd/system
    install -m 644 "$deploy/config/$role.conf" "$etc"
    install -m 644 "$deploy/systemd/$unit" /etc/systemd/system
    printf %s "$configs" | while IFS= read -r file; do
        install -m 644 "$file" "$etc/config.d"
    done
    default_home="[ -n \"\${MINIPOOL_HOME:-}\" ] || export MINIPOOL_HOME=$(quoted "$home")"
    printf '%s\n' "$default_home" "PATH=\$PATH:$(quoted "$prefix/bin")" >/etc/profile.d/minipool.sh
    # sudo and systemd read no profile, so the command itself knows the pool's home.
    rm -f "$minipool"
    printf '%s\n' '#!/bin/sh' "$default_home" "exec $(quoted "$prefix/bin/minipool") \"\$@\"" \
        >"$minipool"
    chmod 755 "$minipool"
}

# The options given here are remembered, so the unit needs only a bare `up`.
start() {
    if [ -n "$token" ]; then
        printf %s "$token" | "$minipool" join - --config "$etc/worker.conf" ${name:+--name "$name"}
    elif is_running; then
        "$minipool" reconfig
    elif [ "$role" = head ]; then
        "$minipool" up --listen "$listen" --config "$etc/head.conf"
    else
        "$minipool" up
    fi
}

hand_to_systemd() {
    systemctl daemon-reload
    systemctl --quiet enable "$unit"
    if ! systemctl --quiet is-active "$unit"; then
        stop
        systemctl start "$unit"
    fi
}

read_options "$@"
wanted=$(fingerprint)
if [ "$wanted" != "$(cat "$etc/installed" 2>/dev/null)" ]; then
    stop
    [ -z "$install" ] || install_package
fi
[ -x "$prefix/bin/minipool" ] || fail "there is no $prefix/bin/minipool."
install_files
start
printf '%s\n' "$wanted" >"$etc/installed"
if has_systemd; then
    hand_to_systemd
else
    echo "There is no systemd here. After a reboot, run: minipool up" >&2
fi
for user in $users; do
    "$minipool" user add "$user"
done
