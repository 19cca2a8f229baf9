#!/bin/sh
# Starts this index's database, and succeeds once it is healthy. It may be run again after that.
set -eu

mkdir -p volumes
volume=volumes/$KEYLANE_INDEX
if flock -n "$volume" rm -f "$volume.pid"; then
    ./database.sh "$volume" >"$volume.out" 2>&1 &
fi
until [ -s "$volume.pid" ]; do
    sleep 0.1
done
