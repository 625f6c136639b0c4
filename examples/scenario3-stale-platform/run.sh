#!/bin/sh
# The checkpoint that never restarts: every machine comes to advertise another platform than the
# one that the job was saved on. `why` names the field, and the job restarts once it is put right.
set -eu
work=$(mktemp -d)
cp "$(dirname "$0")"/job.* "$work"
cd "$work"
export MINIPOOL_HOME="$work/pool"
trap 'minipool down >/dev/null 2>&1; rm -rf "$work"' EXIT

advertise() {
    echo "CHECKPOINT_PLATFORM = LINUX INTEL 2.6.x normal $1" >pool.conf
}
until_job() {
    for _ in $(seq 300); do
        minipool q --json --constraint "$1" | grep -q ClusterId && return
        sleep 0.1
    done
    echo "Timed out waiting for $1" >&2
    exit 1
}

advertise 0x40000000
minipool up --nodes 1 --config pool.conf
minipool submit job.sub
until_job 'NumCkpts > 0'

echo "== The advertised platform changes, and the job is vacated"
advertise 0x4001c000
minipool reconfig
minipool vacate 1
until_job 'JobStatus == 1'
minipool why 1

echo "== The platform is put right; nobody touches the job"
advertise 0x40000000
minipool reconfig
minipool wait 1 --timeout 30
cat job.out
