#!/bin/sh
# Pretends to deploy the commit $1 of the repository that the key names.
case $1 in
*[!0-9a-f]*)
    echo "that is no commit" >&2
    exit 65 # another attempt would not help
    ;;
esac
echo "deployed $KEYLANE_KEY at $1" | tee -a deploys.log
