#!/bin/sh
# Runs a short suite with every dependency at the oldest version that pyproject.toml allows.
# Usage: lower_bounds.sh PYTHON [PYTEST_OPTION]...
set -eu
cd "$(dirname "$0")/../.."

venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
"$1" -m venv "$venv"
shift

sed -n 's/.*"\([a-z][a-z0-9-]*\)>=\([^"]*\)".*/\1==\2/p' pyproject.toml >"$venv/bounds.txt"
"$venv/bin/pip" install --quiet --requirement "$venv/bounds.txt" \
    editables hypothesis pytest pytest-timeout pytest-xdist pytest-xprocess
"$venv/bin/pip" install --quiet --no-build-isolation --no-deps --editable .
"$venv/bin/pip" check

"$venv/bin/pytest" --disable-warnings "$@" \
    tests/classad/test_classad_language.py \
    tests/cluster/test_cluster_joining.py \
    tests/executor/test_executor.py \
    tests/mpi/test_mpi_on_a_pool.py \
    tests/planning/test_simulate.py \
    tests/pool/test_pool_docs.py \
    tests/transfer/test_remote_submit.py \
    tests/transfer/test_staging.py \
    tests/web/test_terminal.py \
    tests/web/test_web_pages.py
