#!/bin/sh
# Succeeds while this index's database runs, which it shows by holding its volume.
set -eu

if flock -n "volumes/$KEYLANE_INDEX" true; then
    echo "nothing holds volume $KEYLANE_INDEX"
    exit 1
fi
