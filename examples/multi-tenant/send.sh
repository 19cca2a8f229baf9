#!/bin/sh
# Sends $1 (`invoice` or `refund`) for the account $2 on the plan $3, for the orders $4 to $5.
set -eu

for order in $(seq "$4" "${5:-$4}"); do
    printf '{"account": "%s", "plan": "%s", "order": %s}\n' "$2" "$3" "$order"
done | keylane send "$1" --lines
