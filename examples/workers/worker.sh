#!/bin/sh
# Greets whoever each task names, one task at a time.
while IFS= read -r line <&3; do
    name=$(printf '%s\n' "$line" | jq -r '.body.name? // empty')
    printf '%s\n' "$line" | jq -c --arg name "$name" '{task} +
        if $name == "" then {error: "the body has no name", retry: false}
        else {result: "hello \($name)"} end' >&4
done
