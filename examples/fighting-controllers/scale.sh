#!/bin/sh
# Pretends to scale the service that the key names to $1 replicas.
printf '%s=%s\n' "$KEYLANE_KEY" "$1" | tee -a scaled.log
