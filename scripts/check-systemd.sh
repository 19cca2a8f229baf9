#!/bin/sh
# Has systemd verify the units in deploy/systemd. It installs and starts none of them.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need systemd-analyze systemd
need pgrep procps
need_keylane
make_scratch

# systemd insists that the program exists.
for unit in deploy/systemd/*.service; do
    sed "s|/usr/local/bin/keylane|$keylane|" "$unit" >"$scratch/${unit##*/}"
done
# An unknown key is only a warning, so any word about our units counts as a failure.
complaints=$(systemd-analyze verify --man=no "$scratch"/*.service 2>&1) || fail "$complaints"
case $complaints in *keylane*) fail "$complaints" ;; esac

mkdir "$scratch/etc"
systemd-sysusers --dry-run --root "$scratch" - <deploy/systemd/sysusers.conf
echo "systemd: the units are valid"
