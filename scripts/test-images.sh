#!/bin/sh
# Builds the images NAME:keylane and NAME:nats for tests, with no registry and no compiler.
#
# The first is deploy/Dockerfile, on a base that holds a few of this machine's own programs.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

[ $# = 3 ] || fail "usage: $0 NAME KEYLANE NATS_SERVER"
name=$1
command -v tini >/dev/null || fail "tini is missing; apt-get install tini"
make_scratch

# add_libraries ROOT PROGRAM
add_libraries() {
    for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do
        install -D "$library" "$1$library"
    done
}

# add_program ROOT PROGRAM NAME
add_program() {
    install -D "$2" "$1/bin/$3"
    add_libraries "$1" "$2"
}

# import ROOT TAG CHANGE
import() {
    chmod 755 "$1"
    tar -C "$1" -c . | docker import --change 'ENV PATH=/usr/local/bin:/bin' --change "$3" - "$name:$2"
}

add_program "$scratch/nats" "$3" nats-server
import "$scratch/nats" nats 'ENTRYPOINT ["nats-server"]'

for program in cat id install sh sleep tini; do
    add_program "$scratch/base" "$(command -v "$program")" "$program"
done
add_libraries "$scratch/base" "$2"
certificates=/etc/ssl/certs/ca-certificates.crt
install -D -m 644 "$certificates" "$scratch/base$certificates"
install -d -m 1777 "$scratch/base/tmp"
import "$scratch/base" base 'CMD ["sh"]'

install -D "$2" "$scratch/context/keylane"
cp deploy/Dockerfile "$scratch/context"
docker build --quiet --force-rm --network none --tag "$name:keylane" --target prebuilt \
    --build-arg "BASE_IMAGE=$name:base" "$scratch/context"
# This only drops the tag. The layers go when NAME:keylane is removed.
docker rmi "$name:base"
