#!/bin/sh
# Installs Apptainer from conda-forge, into the folder where tests/containers looks for it.
# It needs micromamba.
set -eu

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/minipool-tests/apptainer

[ -x "$prefix/bin/apptainer" ] || micromamba create -q -y -p "$prefix" -c conda-forge apptainer
