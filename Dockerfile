# Any image with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
COPY pyproject.toml README.md /source/
COPY daemon /source/daemon
RUN python3 -m venv /opt/sidewatch \
    && /opt/sidewatch/bin/pip install --no-cache-dir '/source[fleet]' \
    && /opt/sidewatch/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
COPY --from=build /opt/sidewatch /opt/sidewatch
# Stores are 0700, so the container runs with the worker's uid, whichever that is. Any uid may
# write in these two folders, and the daemon keeps its journal in a 0700 one below.
RUN install -d -m 1777 /var/lib/sidewatch /run/sidewatch
ENV PATH=/opt/sidewatch/bin:$PATH \
    SIDEWATCH_STATE_DIR=/var/lib/sidewatch/journal \
    SQLITE_TMPDIR=/var/lib/sidewatch/journal
VOLUME ["/var/lib/sidewatch", "/run/sidewatch"]
USER 1000:1000
EXPOSE 4317 4318 19317
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["sidewatch", "doctor", "--health"]
ENTRYPOINT ["sidewatch"]
CMD ["run"]
