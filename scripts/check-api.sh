#!/bin/sh
# Holds a running pipeline against its OpenAPI document, with schemathesis. KEYLANE_API_SEED picks
# other cases, and KEYLANE_API_EXAMPLES more of them.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need curl
need jq
need_from_pypi
need_keylane
KEYLANE_NATS_SERVER=${KEYLANE_NATS_SERVER:-$(scripts/nats-server.sh)}
export KEYLANE_NATS_SERVER
unset NATS_URL KEYLANE_CONFIG
make_scratch
cd "$scratch"

clean_up() {
    [ -z "${dev:-}" ] || { kill "$dev" && wait "$dev"; }
}

cat >keylane.toml <<'TOML'
ingest.token = "secret"
console.users.tester = { token = "secret", role = "operate" }

[routes.job]
shell = 'printf "\033[31mfailed\033[0m\n"; exit 1'
attempts = 2
backoff = { min = "1ms", max = "1ms" }
tenant = "acme"
breaker = { failures = 100 }
keep = "1h"

[routes.fine]
exec = ["true"]

[groups.job]
count = 1
max = 2
start.exec = ["true"]
stop.exec = ["true"]
TOML
"$keylane" dev --log-format json --data data \
    --listen 127.0.0.1:0 --admin 127.0.0.1:0 --broker 127.0.0.1:0 2>dev.log &
dev=$!
eventually "an executor" grep -q "holding slot" dev.log

url_of() {
    eventually "$1 to listen" grep -q "\"listening\".*\"$1\"" dev.log
    jq -Rr --arg service "$1" 'fromjson? | select(.service == $service and .addr) | "http://" + .addr' dev.log
}
api=$(url_of admin)
ingest=$(url_of ingest)
call() {
    curl -fsS --noproxy '*' -H "Authorization: Bearer secret" "$@"
}

# Answers with something in them: a dead letter with logs, and an event behind a pause.
call -o /dev/null -H "Keylane-Id: job" -d '{}' "$ingest/in/job/job?wait=1m"
call -o /dev/null -X POST "$api/api/v1/keys/job/pause"
call -o /dev/null -d '{}' "$ingest/in/job/job"
log=$(call "$api/api/v1/logs?id=job" | jq -er '.[0].name')

# Each path gets its own server, and each parameter of a path an example that exists. Waits are short.
"$keylane" schema --openapi | jq --arg api "$api" --arg ingest "$ingest" --arg log "$log" '
    .servers[0].url = $api
    | (.paths[] | select(.servers) | .servers[0].url) = $ingest
    | (.paths[][] | objects | .parameters[] | select(.in == "path") | .example) = "job"
    | .paths["/api/v1/logs/{name}"].get.parameters |= map(select(.name == "name").example = $log)
    | (.paths[][] | objects | .parameters[] | select(.name == "source") | .example) = "fine"
    | (.paths[][] | objects | .parameters[] | select(.name == "wait") | .schema.enum) = ["false", "200ms"]
' >openapi.json

# A schema cannot say all that a request needs, such as one of several filters, so a valid one may be refused.
check() {
    timeout "${KEYLANE_TEST_PATIENCE:-120}" "$python_tools/schemathesis" run openapi.json --header "Authorization: Bearer secret" \
        --seed "${KEYLANE_API_SEED:-1}" --max-examples "${KEYLANE_API_EXAMPLES:-15}" --generation-database none \
        --phases examples,coverage,fuzzing --warnings off --no-color "$@"
}
check --url "$api" --include-path-regex '^/api/' --exclude-checks positive_data_acceptance
# An ingest takes any body, and ignores what it does not know.
check --url "$ingest" --include-path-regex '^/in/' --mode positive --exclude-checks positive_data_acceptance
