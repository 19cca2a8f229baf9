#!/bin/sh
# Stops this index's database, if it runs, and succeeds once the volume is free.
set -eu

volume=volumes/$KEYLANE_INDEX
if [ -e "$volume" ] && ! flock -n "$volume" true; then
    kill "$(cat "$volume.pid")"
    flock "$volume" true
fi
