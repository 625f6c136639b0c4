#!/bin/sh
# A program that cannot checkpoint, and that an earlier attempt's files would break.
if [ -e results.partial ]; then
    echo "found the leftovers of an earlier attempt" >&2
    exit 1
fi
echo "half a line" > results.partial
exec sleep "$1"
