#!/bin/sh
# What the scripts that check Keylane share. They source it from the root of the checkout.

target=${CARGO_TARGET_DIR:-$PWD/target}

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# need PROGRAM [PACKAGE]: installs a Debian package unless its program is there.
need() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || fail "$1 is missing; install ${2:-$1}"
    sudo=$([ "$(id -u)" = 0 ] && echo env || echo sudo)
    [ -n "${updated:-}" ] || "$sudo" apt-get update -qq >&2
    updated=yes
    "$sudo" DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${2:-$1}" >&2
}

# need_package PACKAGE: the same for one that puts no program on PATH.
need_package() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ] || need "package $1" "$1"
}

# need_from_conda PROGRAM [PACKAGE]: for what Debian lacks. It goes into target/tools and on PATH.
need_from_conda() {
    prefix=$target/tools/${2:-$1}
    if [ ! -x "$prefix/bin/$1" ]; then
        if conda=$(command -v micromamba || command -v mamba || command -v conda); then
            "$conda" create -q -y -p "$prefix" -c conda-forge "${2:-$1}" >&2
        elif ! command -v "$1" >/dev/null; then
            fail "$1 is missing; install it, or micromamba so that it can be fetched"
        fi
    fi
    PATH=$prefix/bin:$PATH
}

# Installs scripts/python-tools.txt into one environment, and sets $python_tools to its programs' folder.
# That stays off PATH, where its Python would hide the system's packages.
need_from_pypi() {
    python_tools=$target/tools/python/bin
    cmp -s scripts/python-tools.txt "$python_tools/installed.txt" && return
    need_package python3-venv
    /usr/bin/python3 -m venv --clear "$target/tools/python"
    "$python_tools/pip" install -q -r scripts/python-tools.txt >&2
    cp scripts/python-tools.txt "$python_tools/installed.txt"
}

# Sets $keylane to the binary under test, and builds it if none is named.
need_keylane() {
    [ -n "${KEYLANE_TEST_BINARY:-}" ] || cargo build --locked
    # shellcheck disable=SC2034 # the caller reads it
    keylane=${KEYLANE_TEST_BINARY:-$target/debug/keylane}
}

# Makes the folder $scratch, and removes it however the script ends.
make_scratch() {
    scratch=$(mktemp -d)
    trap finish EXIT
    trap 'exit 1' INT TERM
}

# A script that starts things defines its own. The exit status is in $status.
clean_up() { :; }

finish() {
    status=$?
    set +e
    clean_up
    rm -rf "$scratch"
    exit "$status"
}

# eventually WHAT COMMAND...: repeats the command until it succeeds.
eventually() {
    what=$1
    shift
    deadline=$(($(date +%s) + ${KEYLANE_TEST_PATIENCE:-120}))
    until "$@" >/dev/null 2>&1; do
        [ "$(date +%s)" -lt "$deadline" ] || fail "gave up waiting for $what"
        sleep 0.5
    done
}
