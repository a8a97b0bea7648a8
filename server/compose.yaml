# UNTESTED: this file has been checked against Compose's schema, but never run.
#
# A central server, an edge server and a helper on one Linux host, for a trial. In production they
# belong to different operators. They share the host's network, and so listen on its loopback alone.
# Each has a user and a volume of its own. Only `init` mounts them all, to fill them once.
#
#   docker compose -f server/compose.yaml run --rm init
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
    COPY protocol /source/protocol
    COPY models /source/models
    COPY edge /source/edge
    COPY server /source/server
    COPY lab /source/lab
    RUN pip install --no-cache-dir "/source[$${EXTRA}]" \
        && for id in 10001 10002 10003; do useradd --uid $$id bioauth-$$id; done
    ENTRYPOINT ["bioauth"]

services:
  init:
    profiles: [init]
    build: { <<: *build, args: { EXTRA: central } }
    network_mode: none
    tmpfs: [/tmp]
    volumes: ["central:/central", "edge:/edge", "helper:/helper"]
    entrypoint: [sh, -euc]
    command:
      - |
        test -z "$$(find /central /edge /helper -mindepth 1)" || { echo "Already set up."; exit 1; }
        bioauth init /tmp/fleet --helpers 1
        hand() { cp -a /tmp/fleet/$$1/. $$2 && chown -R $$3:$$3 $$2 && chmod 700 $$2; }
        hand central /central 10001
        hand edge-1 /edge 10002
        hand helper-1 /helper 10003

  central:
    <<: *server
    build: { <<: *build, args: { EXTRA: central } }
    command: serve central /state
    user: "10001:10001"
    volumes: ["central:/state"]

  edge:
    <<: *server
    build: { <<: *build, args: { EXTRA: edge-server } }
    command: serve edge /state
    user: "10002:10002"
    volumes: ["edge:/state"]
    depends_on: [central]

  helper:
    <<: *server
    build: { <<: *build, args: { EXTRA: edge-server } }
    command: serve helper /state
    user: "10003:10003"
    volumes: ["helper:/state"]
    depends_on: [central]

volumes:
  central:
  edge:
  helper:
