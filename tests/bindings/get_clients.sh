#!/bin/sh
# Installs the programs that check_clients.py runs, each in a venv of its own.
# Usage: get_clients.sh PYTHON
set -eu

python=$1
clients=${XDG_CACHE_HOME:-$HOME/.cache}/minipool-tests/clients

fetch() {
    venv=$clients/$1
    shift
    [ "$(cat "$venv/installed" 2>/dev/null)" != "$*" ] || return 0
    "$python" -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet "$@"
    echo "$*" >"$venv/installed"
}

fetch snakemake 'snakemake==9.*' 'snakemake-executor-plugin-htcondor==0.3.*'
fetch toil 'toil[htcondor]==9.6.*'
fetch htmap 'htmap==0.6.*' 'htcondor<25'
