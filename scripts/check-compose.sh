#!/bin/sh
# Brings deploy/compose up, and scales its executors from 1 to 4 to 2 while events arrive.
# Every event must then be done, at its first attempt, once and in its key's order.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need curl
need jq
need tini
docker info >/dev/null || fail "it needs a running Docker"
docker compose version >/dev/null 2>&1 || need docker-compose
need_keylane

name=keylane-check-$$
export KEYLANE_IMAGE="$name:keylane" NATS_IMAGE="$name:nats" COMPOSE_HTTP_TIMEOUT=400
export INGEST_TOKEN=ingest-token CONSOLE_TOKEN=console-token
# Empty, for any free port.
export NATS_PORT='' INGEST_1_PORT='' INGEST_2_PORT='' CONSOLE_1_PORT='' CONSOLE_2_PORT=''

compose() {
    set -- --project-name "$name" --file deploy/compose/compose.yaml "$@"
    if docker compose version >/dev/null 2>&1; then docker compose "$@"; else docker-compose "$@"; fi
}

clean_up() {
    # shellcheck disable=SC2086 # none, one or two ids
    kill ${sender:-} ${follower:-} 2>/dev/null
    [ "$status" = 0 ] || compose logs --no-color --tail 15 >&2
    compose down --volumes --timeout 1
    docker rmi "$KEYLANE_IMAGE" "$NATS_IMAGE" >/dev/null
}
make_scratch

holds_slots() { "$keylane" status --json | jq -e ".slots | length == $1"; }
has_outcomes() { [ "$(wc -l <"$scratch/outcomes")" -ge "$1" ]; }
slots_have_worked() { jq -es "map(.slot) | unique | length >= $1" "$scratch/outcomes"; }
work_goes_on() { eventually "more outcomes" has_outcomes $(($(wc -l <"$scratch/outcomes") + 40)); }

# Sends rounds of one event for each of 40 keys, until told to stop. A key keeps to one ingest.
send() {
    for round in $(seq 2000); do
        [ ! -e "$scratch/stop" ] || return 0
        curl --silent --show-error --fail --fail-early --noproxy '*' --max-time 60 \
            --oauth2-bearer "$INGEST_TOKEN" --data "$round" --write-out '\n' \
            "http://$1/in/hello/left-[1-20]" "http://$2/in/hello/right-[1-20]" >>"$scratch/sent"
        sleep 0.2
    done
}

scripts/test-images.sh "$name" "$keylane" "${KEYLANE_NATS_SERVER:-$(scripts/nats-server.sh)}"
compose up --detach
NATS_URL=nats://$(compose port nats-1 4222)
export NATS_URL
eventually "an active coordinator" "$keylane" status
eventually "an executor" holds_slots 1
for service in coordinator-1 coordinator-2; do
    console=$(compose port "$service" 7071)
    eventually "$service's console" curl --fail --noproxy '*' --oauth2-bearer "$CONSOLE_TOKEN" "http://$console/"
done

: >"$scratch/outcomes"
"$keylane" tail --json --last 1000 >"$scratch/outcomes" &
follower=$!
send "$(compose port ingest-1 7070)" "$(compose port ingest-2 7070)" &
sender=$!
work_goes_on

compose up --detach --no-recreate --scale executor=4 executor
eventually "four executors" holds_slots 4
eventually "work on four slots" slots_have_worked 4

compose up --detach --no-recreate --scale executor=2 executor
eventually "two executors" holds_slots 2
work_goes_on

touch "$scratch/stop"
wait "$sender" || fail "an ingest refused an event"
sender=
sent=$(jq -s length "$scratch/sent")
eventually "$sent outcomes" has_outcomes "$sent"

# A takeover may record an outcome twice.
jq -s 'unique_by(.seq)' "$scratch/outcomes" >"$scratch/ended"
jq -e 'all(.outcome == "done" and .attempts == 1)' "$scratch/ended" >/dev/null ||
    fail "not every event was done at its first attempt"
jq -e --slurpfile sent "$scratch/sent" '
    ($sent | map(.id) | to_entries | map({key: .value, value: .key}) | from_entries) as $place
    | (map(.id) | sort) == ($place | keys)
      and (group_by(.key) | all(sort_by(.fence) | map($place[.id]) | . == sort))
' "$scratch/ended" >/dev/null || fail "events were lost, repeated or out of order"
echo "compose: $sent events ran once and in order, on 1, 4 and 2 executors"
