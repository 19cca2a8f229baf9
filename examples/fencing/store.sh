#!/bin/sh
# A state store that checks fences. It stands in for a remote one.
#   store.sh read WORKSPACE FENCE
#   store.sh write WORKSPACE FENCE STATE
set -eu
verb=$1 workspace=$2 fence=$3

# The workspace is a sender's text, and is about to name files.
case $workspace in
'' | *[!A-Za-z0-9_-]*)
    echo "a workspace is named with letters, digits, - and _" >&2
    exit 65
    ;;
esac

# The check and the write must be one step, as a conditional update is in a database.
mkdir -p state
exec 9>"state/$workspace.lock"
flock 9

replace() {
    printf '%s\n' "$2" >"$1.new"
    mv "$1.new" "$1"
}

highest=$(cat "state/$workspace.fence" 2>/dev/null || echo 0)
if ! [ "$fence" -ge "$highest" ]; then
    echo "refused: fence $fence is below $highest" >&2
    exit 1
fi
# A read raises it too, so that no older holder can write between this one's read and its write.
replace "state/$workspace.fence" "$fence"

case $verb in
read) cat "state/$workspace.state" 2>/dev/null || true ;;
write) replace "state/$workspace.state" "$4" ;;
esac
