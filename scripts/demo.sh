#!/bin/sh
# Runs examples/quickstart, sends it a few events, and stays up until Ctrl-C. See `make demo`.
set -eu
cd "$(dirname "$0")/.."

keylane=${CARGO_TARGET_DIR:-target}/demo/keylane
export KEYLANE_CONFIG=examples/quickstart/keylane.toml
unset NATS_URL

data=$(mktemp -d)
log=$data/dev.log
: >"$log"
"$keylane" dev --data "$data" 2>"$log" &
dev=$!
trap 'kill "$dev" 2>/dev/null && wait "$dev"; rm -rf "$data"' EXIT
trap 'exit 0' INT TERM

until grep -q 'holding slot' "$log"; do
    if ! kill -0 "$dev" 2>/dev/null; then
        cat "$log" >&2
        exit 1
    fi
    sleep 0.1
done

# send STORY KEY ID BODY
send() {
    printf '\n# %s\n$ keylane send deploy %s --id %s --body '\''%s'\'' --wait\n' "$@"
    "$keylane" send deploy "$2" --id "$3" --body "$4" --wait
}

echo "keylane dev is running $KEYLANE_CONFIG; its log is $log"
send "An event for the key web runs deploy.sh." web push-1 '{"ref":"v1"}'
send "So does one for another key." api push-2 '{"ref":"v7"}'
send "The same id again runs nothing." web push-1 '{"ref":"v1"}'
send "This one fails once, and is retried." web push-3 '{"ref":"flaky"}'

cat <<TEXT

Your turn, in another terminal:

    curl -d '{"ref":"v2"}' localhost:7070/in/deploy/web

The console is at http://localhost:7071. Outcomes appear below; Ctrl-C stops everything.

TEXT
"$keylane" tail
