#!/bin/sh
# Run a command while a spinning process keeps each core busy.
set -eu
spinners=
trap 'kill $spinners' EXIT
trap 'exit 1' INT TERM
for _ in $(seq "$(nproc)"); do
    timeout 2h sh -c 'while :; do :; done' &
    spinners="$spinners $!"
done
"$@"
