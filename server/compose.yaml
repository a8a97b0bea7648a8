# UNTESTED: this file has never been run.
#
# A central server and one edge server on one Linux host, for a trial. In production they belong
# to different operators. They share the host's network, and so listen on its loopback alone.
#
#   docker compose -f server/compose.yaml run --rm central init /state
#   docker compose -f server/compose.yaml up -d
#   docker compose -f server/compose.yaml exec central bioauth invite /state

name: bioauth

x-server: &server
  network_mode: host
  restart: unless-stopped
  stop_grace_period: 2m
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0 }

x-build: &build
  context: ..
  dockerfile_inline: |
    FROM python:3.12-slim
    ARG EXTRA
    COPY pyproject.toml README.md /source/
    COPY bioauth /source/bioauth
    COPY models /source/models
    COPY edge /source/edge
    COPY server /source/server
    COPY lab /source/lab
    RUN pip install --no-cache-dir "/source[$${EXTRA}]" \
        && useradd --system bioauth && install -d -o bioauth -m 0700 /state
    USER bioauth
    ENTRYPOINT ["bioauth"]

services:
  central:
    <<: *server
    build: { <<: *build, args: { EXTRA: central } }
    command: serve central /state/central
    volumes: ["state:/state"]

  edge:
    <<: *server
    build: { <<: *build, args: { EXTRA: aggregator } }
    command: serve edge /state
    depends_on: [central]
    volumes:
      # Its own folder alone: an edge server must never see the central server's keys.
      - { type: volume, source: state, target: /state, volume: { subpath: edge-1 } }

volumes:
  state:
