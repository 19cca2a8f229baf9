#!/bin/sh
# Installs Keylane in each documented way, and has each copy run an event from an empty folder.
#
# The arguments choose among: dist path git package. `git` installs the last commit.
# The installs are unoptimized builds, unless PROFILE=release. They compile at the lowest priority and
# outside target/, so this can run beside the tests.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need curl
need jq
profile=${PROFILE:-dev}
KEYLANE_NATS_SERVER=${KEYLANE_NATS_SERVER:-$(scripts/nats-server.sh)}
export KEYLANE_NATS_SERVER
unset KEYLANE_CONFIG NATS_URL

stop_dev() { [ -z "${dev:-}" ] || { kill "$dev" && wait "$dev"; }; }
clean_up() { stop_dev; }
make_scratch

# In a folder that it has used before, `cargo package` verifies against that run's copy of our crates.
export CARGO_TARGET_DIR="$scratch/target" CARGO_INCREMENTAL=0
cat >"$scratch/profile.toml" <<'TOML'
profile.dev = { debug = false, package."*".opt-level = 0 }
TOML
cargo() { nice -n 19 cargo "$@" --config "$scratch/profile.toml"; }

# run_an_event KEYLANE
run_an_event() {
    folder=$(mktemp -d "$scratch/empty.XXXXXX")
    (cd "$folder" && "$1" init)
    # shellcheck disable=SC2016 # the action's shell expands it
    printf '\n[routes.installed]\nshell = "cat >$KEYLANE_KEY"\n' >>"$folder/keylane.toml"
    (cd "$folder" && exec "$1" dev --listen 0 --admin 0 --broker 0 --log-format json) 2>"$folder.log" &
    dev=$!
    eventually "keylane dev" grep -q '"service":"ingest"' "$folder.log"
    ingest=$(jq -rR 'fromjson? | .. | select(.service? == "ingest") | .addr // empty' "$folder.log")
    curl --silent --show-error --fail --noproxy '*' --data hello \
        "http://$ingest/in/installed/proof?wait=120s" | jq -e '.[0].outcome == "done"' >/dev/null ||
        fail "$1 did not finish its event"
    [ "$(cat "$folder/proof")" = hello ] || fail "$1 did not run its action"
    stop_dev
    dev=
    echo "install: $1 ran an event"
}

# install_by_cargo NAME ARGS...
install_by_cargo() {
    root=$scratch/$1
    shift
    cargo install --profile "$profile" --root "$root" "$@"
    run_an_event "$root/bin/keylane"
}

[ $# != 0 ] || set -- dist path git package
for way in "$@"; do
    case $way in
    dist)
        archive=$(nice -n 19 make --silent --no-print-directory dist PROFILE="$profile" \
            CARGO="cargo --config $scratch/profile.toml")
        mkdir "$scratch/dist"
        tar -xzf "$archive" -C "$scratch/dist" --strip-components 1
        for file in LICENSE-APACHE LICENSE-MIT completions/keylane.bash man/keylane.1; do
            [ -s "$scratch/dist/$file" ] || fail "the archive lacks $file"
        done
        run_an_event "$scratch/dist/keylane"
        ;;
    path) install_by_cargo path --locked --path . ;;
    git) install_by_cargo git --locked --git "file://$PWD" --rev "$(git rev-parse HEAD)" ;;
    package) cargo package --locked --workspace --allow-dirty ;;
    *) fail "usage: $0 [dist] [path] [git] [package]" ;;
    esac
done
