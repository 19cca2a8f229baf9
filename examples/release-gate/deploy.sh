#!/bin/sh
set -eu
printf 'deployed %s to %s\n' "$2" "$1" | tee -a deploys.log
