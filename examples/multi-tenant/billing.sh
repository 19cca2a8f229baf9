#!/bin/sh
# Pretends to call a billing API, which is down while the file `down` exists.
sleep 0.2
if [ -e down ]; then
    echo "503 Service Unavailable" >&2
    exit 1
fi
printf '%s %s for %s\n' "$KEYLANE_ROUTE" "$KEYLANE_KEY" "$KEYLANE_TENANT" | tee -a billing.log
