#!/bin/sh
# Checkpoints once, then works until it is evicted. It finishes when it restarts in a new sandbox.
if [ ! -e saved ]; then
    pwd >saved
    exit 85
fi
[ "$(cat saved)" = "$(pwd)" ] && exec sleep 600
echo "restarted from the checkpoint on $MINIPOOL_MACHINE"
