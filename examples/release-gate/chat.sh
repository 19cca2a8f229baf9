#!/bin/sh
# Stands in for a chat service. With a real one, give the route an `http` action instead.
set -eu
printf '%s\n' "$1" | tee -a chat.log
