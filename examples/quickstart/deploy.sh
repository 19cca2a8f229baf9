#!/bin/sh
# Pretends to deploy the ref $1 of the service that the event's key names.
set -eu

if [ "$1" = flaky ] && [ "$KEYLANE_ATTEMPT" = 1 ]; then
    echo "the registry did not answer" >&2
    exit 1
fi
echo "deployed $1 to $KEYLANE_KEY"
