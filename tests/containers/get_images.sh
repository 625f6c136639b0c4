#!/bin/sh
# Builds the images of `make test-containers`: Debian 12 and 13, each with MPICH, Open MPI and
# mpi4py. It needs root and mmdebstrap.
set -eu
umask 022

images=${XDG_CACHE_HOME:-$HOME/.cache}/minipool-tests/images
mkdir -p "$images"

for suite in bookworm trixie; do
    [ ! -d "$images/$suite" ] || continue
    rm -rf "$images/draft"
    unshare --mount mmdebstrap --quiet --variant=essential --skip=output/dev \
        --include=libmpich12,openmpi-bin,python3-mpi4py "$suite" "$images/draft"
    mv "$images/draft" "$images/$suite"
done
