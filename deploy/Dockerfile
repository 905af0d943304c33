# From the repository's root: docker build -f deploy/Dockerfile -t envbridge .
# docs/deploying.md says how to run it.

# Debian 13 has a torch for the CPU alone, where PyPI's brings gigabytes of CUDA.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        curl libopenblas0-openmp python3-torch python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data envbridge \
    && install --directory --owner envbridge --group envbridge /data

COPY . /tmp/source
RUN python3 -m venv --system-site-packages /opt/envbridge \
    && /opt/envbridge/bin/pip install --no-cache-dir -c /tmp/source/constraints.txt /tmp/source \
    && rm -rf /tmp/source

ENV PATH=/opt/envbridge/bin:$PATH
USER 10001:10001
# The results are in /data/results.
WORKDIR /data
VOLUME /data
EXPOSE 5002-5020

# The certificate need not be for this address, and the answer holds no secret.
HEALTHCHECK --start-period=60s \
    CMD curl -fsk https://127.0.0.1:5002/healthz || curl -fs http://127.0.0.1:5002/healthz

# tini passes SIGTERM to the service alone, which has each run save. Allow three minutes for that.
STOPSIGNAL SIGTERM
ENTRYPOINT ["tini", "--", "envbridge", "serve", "--host", "0.0.0.0"]
CMD ["--tls-cert", "/run/secrets/cert.pem", "--tls-key", "/run/secrets/key.pem", \
     "--token-file", "/run/secrets/token", "--game-token-file", "/run/secrets/game-token"]
