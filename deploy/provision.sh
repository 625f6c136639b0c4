#!/bin/sh
# Makes this Linux machine the head or a worker of a pool. Run it as root, from a copy of the source.
# Run it again to apply settings or to upgrade. That disturbs no job, and if it fails, the pool
# goes on as it was.
set -eu
umask 022

usage="Usage: provision.sh head [--listen ADDR[:PORT]] [--user NAME]... [--restore FILE] [OPTION]...
       provision.sh worker [--token TOKEN|-] [--name NAME] [OPTION]...
  --config FILE   copy FILE into /etc/minipool/config.d; may be repeated
  --prefix DIR    the virtual environment (default /opt/minipool)
  --home DIR      keys, queue and sandboxes (default /var/lib/minipool)
  --no-install    minipool is already installed in the prefix
--listen, --prefix and --home are remembered."

deploy=$(cd "$(dirname "$0")" && pwd)
source=$(dirname "$deploy")
etc=/etc/minipool
minipool=/usr/local/bin/minipool
too_old_to_restart=3 # an exit code of `minipool restart`
newline='
'

fail() {
    printf 'provision.sh: %s\n' "$1" >&2
    exit 1
}

# The last run that succeeded left its options, and a checksum of its source.
read_record() {
    old_listen='' old_prefix='' old_home='' old_source=''
    [ -e "$etc/installed" ] || return 0
    {
        read -r old_listen
        read -r old_prefix
        read -r old_home
        read -r old_source || true
    } <"$etc/installed"
}

read_options() {
    role=${1:-}
    listen='' users='' backup='' token='' name='' configs='' install=yes
    prefix=${old_prefix:-/opt/minipool} home=${old_home:-/var/lib/minipool}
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
        [ -n "${2:-}" ] || fail "$1 needs a value.$newline$usage"
        case $1 in
        --config | --restore) [ -f "$2" ] || fail "there is no file $2" ;;
        esac
        case $role$1 in
        head--listen) listen=$2 ;;
        head--user) users="$users $2" ;;
        head--restore) backup=$2 ;;
        worker--token) token=$2 ;;
        worker--name) name=$2 ;;
        *--prefix) prefix=$(realpath -m "$2") ;;
        *--home) home=$(realpath -m "$2") ;;
        *--config) configs=$configs$2$newline ;;
        *) fail "a $role takes no $1.$newline$usage" ;;
        esac
        shift 2
    done
    [ "$token" != - ] || token=$(cat)
    unit=minipool-$role.service
    staged=$prefix/.staged
    export MINIPOOL_HOME="$home"
}

check_options() {
    [ "$(id -u)" = 0 ] || fail "run this as root."
    if [ -e "$etc/head.conf" ] || [ -e "$etc/worker.conf" ]; then
        [ -e "$etc/$role.conf" ] || fail "this machine has the other role. See $etc."
    fi
    if [ -e "$home/contact.json" ]; then
        [ -z "$backup" ] || fail "there is a pool in $home. Stop it, and move that folder away."
    elif [ "$role" = head ]; then
        [ -n "$backup$listen" ] || listen=${old_listen:-0.0.0.0}
    elif [ -z "$token" ]; then
        fail "a new worker needs --token, from \`minipool invite\` on the head."
    fi
    if [ "$home" != "${old_home:-$home}" ] && is_running "$old_home"; then
        fail "the pool is running in $old_home. Stop it before you give another --home."
    fi
}

has_systemd() {
    [ -d /run/systemd/system ]
}

is_running() {
    lock=${1:-$home}/run/master.pid
    [ -e "$lock" ] && ! flock --shared --nonblock "$lock" true
}

source_checksum() {
    (cd "$source" && find pyproject.toml minipool -type f ! -name '*.pyc' -exec cksum {} +) |
        LC_ALL=C sort | cksum
}

make_environment() {
    if ! python3 -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
        apt-get -qq -o DPkg::Lock::Timeout=300 update
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y python3-venv
    fi
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "python3 must be 3.11 or newer."
    python3 -m venv "$prefix"
}

# Installs into a copy of the environment, so that the packages that jobs need stay. The copy is
# made of hard links, which is safe since pip replaces files and never writes into them.
stage_package() {
    [ -x "$prefix/bin/pip" ] || make_environment
    [ ! -L "$prefix/lib" ] || fail "$prefix/lib is a link. Install there yourself, and add --no-install."
    rm -rf "$staged"
    mkdir "$staged"
    for part in bin lib lib64 pyvenv.cfg; do
        [ ! -e "$prefix/$part" ] || cp -al "$prefix/$part" "$staged"
    done
    extra='[mpich]'
    [ ! -e "$prefix/bin/mpiexec" ] || extra='' # the wheel would overwrite the MPI that is there
    "$staged/bin/python" -I -m pip install --quiet --disable-pip-version-check "$source$extra" ||
        fail "pip could not install $source."
}

# In one step where the file system can, so that a job that starts meanwhile finds its Python.
exchange() {
    python3 -I -c 'import ctypes, os, sys
AT_FDCWD, RENAME_EXCHANGE = -100, 2
one, other = map(os.fsencode, sys.argv[1:])
sys.exit(ctypes.CDLL(None).renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE))
' "$1" "$2" 2>/dev/null || { mv "$2" "$1.old" && mv "$1" "$2" && mv "$1.old" "$1"; }
}

# A second call switches back.
switch_package() {
    grep -rlIFZ "$staged/" "$staged/bin" | xargs -0r sed -i 's|/\.staged/|/|g'
    sync --file-system "$staged"
    for path in "$staged"/*; do
        case ${path##*/} in
        bin | lib | lib64) [ -L "$path" ] || exchange "$path" "$prefix/${path##*/}" ;;
        pyvenv.cfg) ;;
        *) cp -a --remove-destination "$path" "$prefix" ;;
        esac
    done
}

# Usage: put MODE FILE <TEXT. `undo` can take it back.
put() {
    if [ -e "$2" ] || [ -L "$2" ]; then
        mkdir -p "$scratch/replaced${2%/*}"
        [ -e "$scratch/replaced$2" ] || cp -a "$2" "$scratch/replaced$2"
    else
        printf '%s\0' "$2" >>"$scratch/added"
    fi
    cat >"$scratch/text"
    install -D -m "$1" "$scratch/text" "$2"
}

# Running daemons do not see these until they are told to.
install_settings() {
    install -d "$etc/config.d"
    put 644 "$etc/$role.conf" <"$deploy/config/$role.conf"
    printf %s "$configs" | while IFS= read -r file; do
        put 644 "$etc/config.d/${file##*/}" <"$file"
    done
}

quoted() {
    printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"
}

install_service() {
    default_home="[ -n \"\${MINIPOOL_HOME:-}\" ] || export MINIPOOL_HOME=$(quoted "$home")"
    printf '%s\n' "$default_home" "PATH=\$PATH:$(quoted "$prefix/bin")" |
        put 644 /etc/profile.d/minipool.sh
    # sudo and systemd read no profile, so the command itself knows the pool's home.
    printf '%s\n' '#!/bin/sh' "$default_home" "exec $(quoted "$prefix/bin/minipool") \"\$@\"" |
        put 755 "$minipool"
    put 644 "/etc/systemd/system/$unit" <"$deploy/systemd/$unit"
    put 644 /etc/systemd/logind.conf.d/minipool.conf <"$deploy/systemd/logind.conf"
    if has_systemd; then
        systemctl daemon-reload
        systemctl kill --signal=HUP systemd-logind 2>/dev/null || true # it may not be running
        # From now on `up` and `join` start the unit, and no daemons outside it.
        [ -d "$home" ] || install -d -m 711 "$home"
        echo "$unit" | put 644 "$home/unit"
    fi
}

# Usage: with_options COMMAND... The home remembers them, so the unit needs only a bare `up`.
with_options() {
    "$@" --config "$etc/$role.conf" ${listen:+--listen "$listen"}
}

# Sets `action` to what the daemons need, and fails if new ones could not take over.
check() {
    [ -x "$1" ] || fail "there is no $1."
    if ! is_running; then
        action=start
        return
    elif has_systemd && ! systemctl --quiet is-active "$unit"; then
        action=replace
    elif [ -n "$is_new" ] || [ "$prefix ${listen:-$old_listen}" != "$old_prefix $old_listen" ]; then
        action=restart
    else
        action=reconfig
        return
    fi
    said=$(with_options "$1" restart --check 2>&1) && return
    [ $? = $too_old_to_restart ] || fail "${said#minipool: }"
    echo "The running release cannot hand its jobs over, so it is stopped and they run again." >&2
    action=replace
}

stop() {
    ! has_systemd || systemctl stop "$unit"
    ! is_running || "$minipool" down >/dev/null
}

join() {
    printf %s "$token" | with_options "$minipool" join - ${name:+--name "$name"}
    token=''
}

# Settings that the backup has and this machine lacks go where `reconfig` and upgrades find them.
restore() {
    "$minipool" up --restore "$backup" ${listen:+--listen "$listen"}
    saved=$home/config/restored.conf
    [ ! -e "$saved" ] || put 644 "$etc/config.d/00-restored.conf" <"$saved"
    with_options "$minipool" restart >/dev/null
    [ ! -e "$saved" ] || echo "The backup's settings are now in $etc/config.d/00-restored.conf." >&2
    rm -f "$saved"
}

start() {
    if [ -n "$backup" ]; then
        restore
    elif [ -n "$token" ] && [ "$action" = start ]; then
        join
    else
        with_options "$minipool" up
    fi
}

undo() {
    [ "$attempted" != start ] || stop 2>/dev/null # or systemd would keep trying
    [ -z "$switched" ] || switch_package
    (cd "$scratch/replaced" && find . ! -type d -exec cp -a --remove-destination {} /{} \;)
    xargs -0 rm -f <"$scratch/added"
    ! has_systemd || systemctl daemon-reload
    case $attempted in
    reconfig) "$minipool" reconfig >/dev/null 2>&1 ;;
    restart | replace)
        if is_running; then
            [ -z "$switched" ] || "$minipool" restart
        elif has_systemd; then
            systemctl restart "$unit"
        else
            "$minipool" up
        fi
        ;;
    esac
    ! is_running || echo "provision.sh: the pool goes on as it was." >&2
}

clean_up() {
    set +e
    trap : HUP INT PIPE TERM
    [ -n "$succeeded" ] || undo
    rm -rf "$scratch" "$staged"
}

read_record
read_options "$@"
check_options
install -d "$etc"
exec 9<"$etc"
flock --nonblock 9 || fail "another provision.sh is running."

scratch=$(mktemp -d) switched='' attempted='' succeeded=''
mkdir "$scratch/replaced"
touch "$scratch/added"
trap clean_up EXIT
trap 'exit 1' HUP INT PIPE TERM

checksum=$old_source is_new='' candidate=$prefix/bin/minipool
if [ -n "$install" ]; then
    checksum=$(source_checksum)
    if [ "$prefix $checksum" != "$old_prefix $old_source" ] || [ ! -x "$candidate" ]; then
        stage_package
        is_new=yes candidate=$staged/bin/minipool
    fi
fi
install_settings
check "$candidate"

attempted=$action
[ "$action" != replace ] || stop
if [ -n "$is_new" ]; then
    switch_package
    switched=yes
fi
install_service
case $action in
reconfig) if [ -n "$token" ]; then join; else "$minipool" reconfig; fi ;;
restart) with_options "$minipool" restart ;;
*) start ;;
esac
printf '%s\n' "${listen:-$old_listen}" "$prefix" "$home" "$checksum" | put 644 "$etc/installed"
succeeded=yes

if has_systemd; then
    systemctl --quiet is-enabled "$unit" || systemctl --quiet enable "$unit"
else
    echo "There is no systemd here. After a reboot, run: minipool up" >&2
fi
[ -z "$token" ] || join
for user in $users; do
    "$minipool" user add "$user"
done
