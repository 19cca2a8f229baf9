#!/bin/sh
# One sync of the controller $1, which wants $2 replicas of every service.
set -eu

for service in web api jobs; do
    keylane send replicas "$service" --body "{\"by\": \"$1\", \"replicas\": $2}" --wait
done
