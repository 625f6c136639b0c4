#!/bin/sh
# The MPI job that never starts: a desktop head (node1) and two dedicated workers.
# It runs in a pool and a folder of its own, and needs minipool and mpicc on the PATH.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
export MINIPOOL_HOME="$work/home"
trap 'minipool down >/dev/null 2>&1; rm -rf "$work"' EXIT
show() { printf '\n$ %s\n' "$*"; "$@"; }

cd "$work"
cp "$here"/*.conf "$here"/*.sub .
mpicc -O2 -o cpi "$here/../cpi/cpi.c"
minipool up --nodes 3 --cpus 1 --config pool.conf \
    --node-config 1:head.conf --node-config 2:worker.conf --node-config 3:worker.conf

echo; echo "# The MPI job runs on a worker, although every machine shows Owner."
show minipool status
minipool submit cpi.sub --wait
show cat cpi.0.out

echo; echo "# A serial job is refused everywhere."
minipool submit serial.sub 2>/dev/null
show minipool why 2

echo; echo "# Three nodes are one too many."
minipool submit cpi.sub nodes=3 2>/dev/null
show minipool why 3

echo; echo "# Now the workers name another scheduler."
sed 's/@head.lab.example/@head/' "$here/worker.conf" > worker.conf
minipool reconfig
minipool submit cpi.sub 2>/dev/null
show minipool why 4
show minipool q
show minipool doctor
