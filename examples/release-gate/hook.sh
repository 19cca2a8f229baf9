#!/bin/sh
# Sends what CI or the registry would: hook.sh ci|image TARGET SHA [URL]
set -eu
case $1 in
ci) field='"passed": true' ;;
*) field="\"tag\": \"shop:$3\"" ;;
esac
curl --fail --silent --show-error -H 'Content-Type: application/json' -H "Keylane-Id: $1-$2-$3" \
    -d "{\"target\": \"$2\", \"sha\": \"$3\", $field}" "${4:-http://127.0.0.1:7070}/in/$1"
echo
