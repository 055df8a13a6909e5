# docs/deployment.md shows how to build and run it. The build needs a network; the image does not.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# cpu, or one of PyTorch's CUDA builds, such as cu130.
ARG TORCH_BUILD=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH_BUILD}
# Debian drops old versions of its packages, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY constraints.txt ./
# The suffix in the version keeps pip from taking another build of torch in silence.
RUN python -m venv /opt/inhouse \
    && /opt/inhouse/bin/pip install --no-cache-dir --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} \
        "$(grep '^torch==' constraints.txt)+${TORCH_BUILD}"
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY config/default.toml config/
COPY adapters adapters
COPY gateway gateway
RUN /opt/inhouse/bin/pip install --no-cache-dir -c constraints.txt .

FROM ${BASE} AS runtime
# ssh-keygen checks signed bundles, and runs only for a user that has a name.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --no-log-init --no-create-home --uid 10001 --gid 0 inhouse
COPY --from=build /opt/inhouse /opt/inhouse
# Group 0 may write, for platforms that pick a UID of their own. The second folder keeps quantised
# weights between starts, and the third is for INHOUSE_DATA_DIR: mount a volume at each.
RUN install -d -o 10001 -g 0 -m 775 /var/lib/inhouse /var/cache/inhouse /var/lib/inhouse-data
# It listens on every address, so run it with INHOUSE_API_KEY, keys in a config file, or
# INHOUSE_ALLOW_ANONYMOUS=true. HOME and USER serve a UID that has no passwd entry.
ENV PATH=/opt/inhouse/bin:$PATH \
    HOME=/tmp \
    USER=inhouse \
    INHOUSE_HOME=/var/lib/inhouse \
    INHOUSE_CACHE_DIR=/var/cache/inhouse \
    INHOUSE_HOST=0.0.0.0 \
    INHOUSE_PORT=8000
USER 10001:0
EXPOSE 8000
# It reads the port, and whether TLS is on, from the variables; so set those there, not in a file.
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m \
    CMD ["python", "-c", "import http.client as h, os, ssl, sys; at = '127.0.0.1', int(os.environ['INHOUSE_PORT']); c = h.HTTPSConnection(*at, context=ssl._create_unverified_context()) if os.environ.get('INHOUSE_TLS_CERT') else h.HTTPConnection(*at); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["inhouse"]
CMD ["serve"]

# With the assets inside: --target baked --build-context kit=FOLDER, where FOLDER holds kit.tar.
FROM runtime AS baked
RUN --mount=type=bind,from=kit,target=/kit inhouse import /kit/kit.tar

# Last, so that it is the default: the assets come from a volume at /var/lib/inhouse.
FROM runtime
