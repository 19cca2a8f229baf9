#!/bin/sh
# Stands in for a database: it locks the volume $1, and runs until SIGTERM or the volume is gone.
set -eu

exec 9>>"$1"
flock -w 5 9
trap 'echo "closed $KEYLANE_INDEX" >>rollout.log; exit' TERM
echo "opened $KEYLANE_INDEX at $KEYLANE_VERSION" >>rollout.log
echo $$ >"$1.pid"
while [ -e "$1" ]; do
    sleep 0.2 9>&-
done
