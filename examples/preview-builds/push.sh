#!/bin/sh
# A push of the commit $2 to the pull request $1, whose build takes $3 seconds.
exec keylane send preview --body "{\"number\": $1, \"commit\": \"$2\", \"seconds\": $3}"
