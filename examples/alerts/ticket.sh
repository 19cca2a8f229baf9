#!/bin/sh
# Pretends to open or close a ticket for the alert $2, whose status is $1.
case $1 in
firing) verb=opened ;;
*) verb=closed ;;
esac
printf '%s %s\n' "$verb" "$2" | tee -a tickets.log
