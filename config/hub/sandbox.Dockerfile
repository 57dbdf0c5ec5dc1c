# Adds sidewatch to a sandbox image that is based on Debian 12 or later. See docs/hub.md.
#   docker build -f config/hub/sandbox.Dockerfile --build-arg SANDBOX_IMAGE=my-worker -t my-sandbox .
ARG SANDBOX_IMAGE
FROM ${SANDBOX_IMAGE}
ARG SANDBOX_USER=1000
USER 0
COPY pyproject.toml README.md /tmp/source/
COPY daemon /tmp/source/daemon
RUN { python3 -c 'import ensurepip' 2>/dev/null \
        || { apt-get update && apt-get install --yes --no-install-recommends python3-venv; }; } \
    && python3 -m venv --clear /opt/sidewatch \
    && /opt/sidewatch/bin/pip install --no-cache-dir /tmp/source \
    && ln -sf /opt/sidewatch/bin/sidewatch /usr/local/bin/ \
    && rm -rf /tmp/source /var/lib/apt/lists/*
USER ${SANDBOX_USER}
# The image's own entry point and command are replaced: name the worker's when you run it.
ENTRYPOINT ["sidewatch", "wrap", "--confine", "--undo", "--hold-secrets", "--"]
