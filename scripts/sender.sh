#!/bin/sh
# Prints the path of a real sender that the examples' tests run, fetching it into target/ if need be.
#
#   consul         from PATH, or conda-forge's build through micromamba
#   alertmanager   from PATH, or Debian's package
set -eu

which=${1:-}
case $which in
consul | alertmanager) ;;
*)
    echo "usage: $0 consul|alertmanager" >&2
    exit 2
    ;;
esac

home=$(cd "$(dirname "$0")/.." && pwd)/target/senders
kept=$home/$which/$which

has() { command -v "$1" >/dev/null 2>&1; }

fetch_consul() {
    has micromamba &&
        micromamba create -qy --override-channels -c conda-forge -p "$scratch/env" consul &&
        cp -L "$scratch/env/bin/consul" "$scratch/new/consul"
}

# Unpacked, not installed: installing it would start a service. The program looks for its
# templates under /usr, so that path is made relative, and a wrapper starts it where they are.
fetch_alertmanager() {
    has apt-get && has dpkg || return 1
    templates=share/prometheus/alertmanager
    (cd "$scratch" && apt-get -qq download prometheus-alertmanager) &&
        dpkg -x "$scratch"/prometheus-alertmanager_*.deb "$scratch/new" &&
        LC_ALL=C sed -i "s#/usr/$templates#usr//$templates#g" \
            "$scratch/new/usr/bin/prometheus-alertmanager" || return 1
    cat >"$scratch/new/alertmanager" <<'WRAPPER'
#!/bin/sh
cd "$(dirname "$0")" && exec usr/bin/prometheus-alertmanager "$@"
WRAPPER
    chmod +x "$scratch/new/alertmanager"
}

if command -v "$which" || command -v "prometheus-$which"; then
    exit 0
fi

if [ ! -x "$kept" ]; then
    mkdir -p "$home"
    scratch=$(mktemp -d "$home/fetch.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' INT TERM
    mkdir "$scratch/new"
    if ! "fetch_$which" >&2; then
        echo "sender.sh: could not get $which; install it and put it on PATH" >&2
        exit 1
    fi
    rm -rf "${home:?}/$which"
    mv "$scratch/new" "$home/$which"
fi
echo "$kept"
