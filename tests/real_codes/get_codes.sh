#!/bin/sh
# Installs the programs that tests/real_codes runs, each in a conda environment of its own, from
# conda-forge. It needs micromamba. Tests for a program that is missing skip.
set -eu

codes=${XDG_CACHE_HOME:-$HOME/.cache}/minipool-tests/codes

fetch() {
    prefix=$codes/$1
    shift
    [ -d "$prefix/bin" ] || micromamba create -q -y -p "$prefix" -c conda-forge "$@"
}

fetch lammps 'lammps=*=cpu*openmpi*'
fetch h5py 'h5py=*=mpi_mpich*' mpi4py
fetch gromacs 'gromacs=*=nompi_h*'
fetch pytorch pytorch-cpu
