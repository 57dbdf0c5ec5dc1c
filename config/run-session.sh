#!/usr/bin/env bash
# Run one work item in a container with a memory root of its own. One sidewatch on the host
# watches them all, with memory.root = "/srv/agent-memory/*". See docs/host.md.
#
# The poller calls this with the ANTHROPIC_* variables set and the work item's JSON on standard
# input. Arguments go to `docker run`, before the image.
#
# With WORKER_COMMAND, such as "python worker.py", that command runs under `sidewatch wrap` with
# the flags in GUARDS, in the place of the image's entry point. The image needs sidewatch for it.
set -euo pipefail

: "${WORKER_IMAGE:?name the image whose entry point handles one work item}"
: "${ANTHROPIC_WORK_ID:?this script is for a poller to call}"
: "${MEMORY_ROOTS:=/srv/agent-memory}"
: "${HOOK_FOLDER:=/run/sidewatch}"
: "${OTLP_ENDPOINT:=http://host.docker.internal:4317}"
: "${GUARDS=--confine --undo --hold-secrets}"

image=("$WORKER_IMAGE")
if [[ ${WORKER_COMMAND-} ]]; then
    read -ra words <<< "wrap $GUARDS -- $WORKER_COMMAND"
    image=(--entrypoint sidewatch "$WORKER_IMAGE" "${words[@]}")
fi

# A `sidewatch wrap` around the poller listens on this host's loopback, out of the container's reach.
if [[ ${ANTHROPIC_BASE_URL-} == "${ANTHROPIC_SIDEWATCH_PROXY:-none}"* ]]; then
    ANTHROPIC_BASE_URL=$ANTHROPIC_SIDEWATCH_UPSTREAM
fi

# Without the item's secret the worker cannot mount a store.
secret=${ANTHROPIC_WORK_SECRET:-$(jq --raw-output '.secret // ""')}

# The environment key can claim any session's work. A worker needs it only if the secret, which
# is JSON in URL-safe base64, has no token for this session.
has_no_token='gsub("-"; "+") | gsub("_"; "/") | @base64d | fromjson | (.sessions_token // "") == ""'
credentials=(--env ANTHROPIC_WORK_SECRET)
if [[ -z $secret ]] || printf %s "$secret" | jq -Rse "$has_no_token" &> /dev/null; then
    credentials+=(--env ANTHROPIC_ENVIRONMENT_KEY)
fi

# Never an earlier root: a folder that a killed worker left there would fail this session.
root=$(mktemp --directory "$MEMORY_ROOTS/${ANTHROPIC_WORK_ID//[^[:alnum:]_-]/_}.XXXXXX")
# What a worker leaves behind may be the only copy of a memory, so only an empty root is removed.
trap 'rmdir "$root" 2>/dev/null || echo "$0: kept $root, which is not empty" >&2' EXIT

# Secrets go by name, to stay out of `ps`. The socket's folder is bound, not the socket, which a
# restart of sidewatch replaces. A worker that is stopped can need 3 minutes to save its stores.
ANTHROPIC_WORK_SECRET=$secret docker run --rm --init --stop-timeout 200 \
    --user "$(id -u):$(id -g)" --cap-drop ALL --security-opt no-new-privileges \
    --mount "type=bind,source=$root,target=/mnt/memory" \
    --mount "type=bind,source=$HOOK_FOLDER,target=/run/sidewatch,readonly" \
    --add-host host.docker.internal:host-gateway \
    --env "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=$OTLP_ENDPOINT" \
    --env OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc --env OTEL_BSP_SCHEDULE_DELAY=1000 \
    --env ANTHROPIC_WORK_ID --env ANTHROPIC_SESSION_ID --env ANTHROPIC_ENVIRONMENT_ID \
    --env ANTHROPIC_BASE_URL "${credentials[@]}" "$@" "${image[@]}" &
container=$!

# Pass a stop on, and wait for the worker's last sync and teardown. A signal cuts `wait` short.
trap 'interrupted=true; kill -TERM "$container" 2>/dev/null || true' TERM INT
interrupted=true
while $interrupted; do
    interrupted=false status=0
    wait "$container" || status=$?
done
exit "$status"
