#!/bin/sh
awk '{ sum += $1 } END { printf "slices: %.8f\n", sum }' slice-*.out
printf 'ranks:  '
tail -n 1 ranks-0.out
