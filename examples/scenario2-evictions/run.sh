#!/bin/sh
# The evictions that nobody could explain: one by user priority, one by a desktop's policy.
# It runs in a pool and a folder of its own, and needs minipool on the PATH.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
export MINIPOOL_HOME="$work/home"
trap 'minipool down >/dev/null 2>&1; rm -rf "$work"' EXIT
show() { printf '\n$ %s\n' "$*"; "$@"; }

# await COUNT TEXT FILE [COMMAND...]: runs the command until the log has that many such lines.
await() {
    count=$1 text=$2 file=$3
    shift 3
    for _ in $(seq 600); do
        [ "$(grep -c "$text" "$file")" -ge "$count" ] && return
        "$@"
        sleep 0.1
    done
    echo "gave up waiting for \"$text\" in $file" >&2
    exit 1
}

cd "$work"
cp "$here"/*.conf "$here"/simulate.* .
touch -t 200001010000 keyboard
minipool up --nodes 1 --cpus 1 --config priority.conf --config desktop.conf
show minipool doctor

echo; echo "# A light user displaces a heavy one."
minipool submit simulate.sub user=heavy
await 1 "Job executing" heavy.log
minipool submit simulate.sub user=light seconds=0 --wait
await 2 "Job executing" heavy.log
show minipool userprio

echo; echo "# Somebody types, pauses, and then types on."
await 1 "Job was suspended" heavy.log touch keyboard
await 1 "Job was unsuspended" heavy.log
await 2 "Job was evicted" heavy.log touch keyboard
show minipool why 1
show cat heavy.log
