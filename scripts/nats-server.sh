#!/bin/sh
# Prints the path of a nats-server, fetching one into target/ if need be.
#
#   newest   (default) any version that Keylane supports; when fetched, a recent one
#   floor    the oldest series that Keylane supports
#   too-old  one that Keylane must refuse
#
# It tries PATH, Debian's package, Homebrew and the makers' release, in that order. Only Homebrew
# installs anything outside target/.
set -eu

FLOOR=2.10.27

which=${1:-newest}
case $which in
newest) suite=forky release=2.15.1 ;;
floor) suite=trixie release=$FLOOR ;;
too-old) suite=bookworm release=2.9.10 ;;
*)
    echo "usage: $0 [newest|floor|too-old]" >&2
    exit 2
    ;;
esac

home=$(cd "$(dirname "$0")/.." && pwd)/target/nats-server
kept=$home/$which/nats-server

say() { echo "nats-server.sh: $*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }

at_least_floor() {
    [ "$(printf '%s\n' "$FLOOR" "$1" | sort -t. -k1,1n -k2,2n -k3,3n | head -n 1)" = "$FLOOR" ]
}

# Whether the program $1 runs here and has the version that was asked for.
fits() {
    version=$("$1" --version 2>/dev/null | sed -n 's/.*v\([0-9]*\.[0-9]*\.[0-9]*\).*/\1/p')
    [ -n "$version" ] || return 1
    case $which in
    newest) at_least_floor "$version" ;;
    floor) [ "${version%.*}" = "${FLOOR%.*}" ] && at_least_floor "$version" ;;
    too-old) ! at_least_floor "$version" ;;
    esac
}

# Ends the script if the program $1 fits.
offer() {
    if fits "$1"; then
        echo "$1"
        exit 0
    fi
}

# Moves a download into place, in one step because tests may run this script side by side.
keep() {
    fits "$1" && mkdir -p "$(dirname "$kept")" && mv -f "$1" "$kept"
}

# apt with its lists, cache and sources in the scratch folder, and none of the system's hooks.
private_apt() {
    APT_CONFIG=$scratch/apt.conf apt-get -qq "$@" >&2
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands these
    set -- --format '$(REPO_URI)' 'Created-By: Packages'
    # Before the first `apt-get update`, apt does not know which source is Debian's.
    {
        apt-get indextargets "$@" 'Label: Debian'
        apt-get indextargets --no-release-info "$@" | grep '/debian/$'
    } | head -n 1
}

from_debian() {
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    has apt-get && has dpkg && [ -r "$keyring" ] || return 1
    mirror=$(debian_mirror)
    [ -n "$mirror" ] || return 1
    say "fetching the package of Debian $suite"
    mkdir -p "$scratch/lists/partial" "$scratch/cache" "$scratch/empty"
    echo "deb [signed-by=$keyring] $mirror $suite main" >"$scratch/sources.list"
    {
        apt-config dump Acquire | grep -v '^Acquire::IndexTargets' | grep -v ' "";$'
        cat <<CONF
Dir::Etc::Parts "$scratch/empty";
Dir::Etc::SourceList "$scratch/sources.list";
Dir::Etc::SourceParts "$scratch/empty";
Dir::Etc::PreferencesParts "$scratch/empty";
Dir::State::Lists "$scratch/lists";
Dir::State::Status "/dev/null";
Dir::Cache "$scratch/cache";
Acquire::Languages "none";
APT::Sandbox::User "$(id -un)";
CONF
    } >"$scratch/apt.conf"
    private_apt update &&
        (cd "$scratch" && private_apt download nats-server) &&
        dpkg -x "$scratch"/nats-server_*.deb "$scratch/package" &&
        keep "$(find "$scratch/package" -type f -path '*bin/nats-server')"
}

from_homebrew() {
    [ "$which" = newest ] && has brew || return 1
    say "installing with Homebrew"
    brew install nats-server >&2
}

sha256() {
    if has sha256sum; then sha256sum "$1"; else shasum -a 256 "$1"; fi | cut -d ' ' -f 1
}

from_release() {
    has curl || return 1
    case $(uname -m) in
    x86_64 | amd64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) return 1 ;;
    esac
    name=nats-server-v$release-$(uname -s | tr '[:upper:]' '[:lower:]')-$arch
    base=https://github.com/nats-io/nats-server/releases/download/v$release
    say "fetching $name from its makers"
    curl -fsSL -o "$scratch/sums" "$base/SHA256SUMS" &&
        curl -fsSL -o "$scratch/archive" "$base/$name.tar.gz" || return 1
    if ! grep -qxF "$(sha256 "$scratch/archive")  $name.tar.gz" "$scratch/sums"; then
        say "$name.tar.gz does not match its published checksum"
        return 1
    fi
    tar -xzf "$scratch/archive" -C "$scratch" && keep "$scratch/$name/nats-server"
}

offer "$(command -v nats-server || true)"
offer "$kept"

mkdir -p "$home"
scratch=$(mktemp -d "$home/fetch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM

if from_debian; then offer "$kept"; fi
if from_homebrew; then offer "$(brew --prefix nats-server)/bin/nats-server"; fi
if from_release; then offer "$kept"; fi

say "could not get a nats-server ($which)."
say "Download $release from https://github.com/nats-io/nats-server/releases and put it on PATH."
exit 1
