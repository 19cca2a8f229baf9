#!/bin/sh
# apply.sh SERVERS: applies main.tf to the workspace that the event's key names.
set -eu
state=${BACKEND:-http://127.0.0.1:7080}/$KEYLANE_KEY
export TF_HTTP_ADDRESS="$state" TF_HTTP_LOCK_ADDRESS="$state" TF_HTTP_UNLOCK_ADDRESS="$state"
export TF_DATA_DIR=".terraform/$KEYLANE_KEY" TF_CLI_ARGS="-no-color -input=false"

# An attempt that lost its whole host, or outran its grace, could not free the lock. It has stopped
# by now, so if only this route applies the workspace, the lock is safe to remove.
case ${KEYLANE_PREVIOUS:-} in
lost | timeout) curl -fsS -X UNLOCK "$state" >&2 ;;
esac

tofu init >/dev/null
# With exec, the attempt lasts until OpenTofu itself has ended.
exec tofu apply -auto-approve -concise -var "servers=$1"
