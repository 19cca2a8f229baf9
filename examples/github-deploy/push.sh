#!/bin/sh
# Sends what GitHub would for a push of the commit $1 to the branch $2, to the URL $3.
set -eu

body='{"ref":"refs/heads/'${2:-main}'","after":"'$1'","deleted":false,
"repository":{"full_name":"example/shop","default_branch":"main"}}'
signature=$(printf %s "$body" | openssl dgst -sha256 -hmac "$HOOK_SECRET" | sed 's/.* //')
curl -fsS "${3:-http://127.0.0.1:7070}/in/github?wait=60s" --data-binary "$body" \
    -H 'X-GitHub-Event: push' -H "X-GitHub-Delivery: push-$1" \
    -H "X-Hub-Signature-256: sha256=$signature"
