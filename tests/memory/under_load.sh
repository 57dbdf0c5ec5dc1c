#!/bin/sh
# Usage: under_load.sh ROUNDS COMMAND...   Stops at the first round that fails.
set -eu
rounds=$1
shift
spinners=
trap 'kill $spinners' EXIT
trap 'exit 1' INT TERM
for _ in $(seq "$(nproc)"); do
    timeout 2h sh -c 'while :; do :; done' &
    spinners="$spinners $!"
done
for round in $(seq "$rounds"); do
    echo "round $round of $rounds"
    "$@"
done
