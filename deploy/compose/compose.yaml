# A whole pipeline on one host. See docs/deploying.md.

x-broker: &broker
  image: ${NATS_IMAGE:-nats:2.12}
  restart: unless-stopped

x-keylane: &keylane
  image: ${KEYLANE_IMAGE:-keylane}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The folder, since a mounted file would not follow an editor's rename.
  volumes: ["./config:/etc/keylane:ro"]

x-ingest: &ingest
  <<: *keylane
  command: [ingest]
  environment:
    INGEST_TOKEN: ${INGEST_TOKEN:?set it to the token that senders must give}
  stop_grace_period: 30s

x-coordinator: &coordinator
  <<: *keylane
  environment:
    CONSOLE_TOKEN: ${CONSOLE_TOKEN:?set it to the token for the console}
  stop_grace_period: 30s

services:
  nats-1:
    <<: *broker
    command: [--config, /etc/nats/cluster.conf, --name, nats-1]
    volumes: ["./nats.conf:/etc/nats/cluster.conf:ro", "nats-1:/data"]
    # For the command line. The broker asks for no credentials, so keep this on loopback.
    ports: ["127.0.0.1:${NATS_PORT-4222}:4222"]
  nats-2:
    <<: *broker
    command: [--config, /etc/nats/cluster.conf, --name, nats-2]
    volumes: ["./nats.conf:/etc/nats/cluster.conf:ro", "nats-2:/data"]
  nats-3:
    <<: *broker
    command: [--config, /etc/nats/cluster.conf, --name, nats-3]
    volumes: ["./nats.conf:/etc/nats/cluster.conf:ro", "nats-3:/data"]

  ingest-1:
    <<: *ingest
    volumes: ["./config:/etc/keylane:ro", "spool-1:/var/lib/keylane"]
    ports: ["127.0.0.1:${INGEST_1_PORT-7070}:7070"]
  ingest-2:
    <<: *ingest
    volumes: ["./config:/etc/keylane:ro", "spool-2:/var/lib/keylane"]
    ports: ["127.0.0.1:${INGEST_2_PORT-7080}:7070"]

  coordinator-1:
    <<: *coordinator
    command: [coordinator, --name, coordinator-1]
    ports: ["127.0.0.1:${CONSOLE_1_PORT-7071}:7071"]
  coordinator-2:
    <<: *coordinator
    command: [coordinator, --name, coordinator-2]
    ports: ["127.0.0.1:${CONSOLE_2_PORT-7081}:7071"]

  executor:
    <<: *keylane
    command: [executor]
    # Longer than the longest `timeout` in the config, so that no action is cut short.
    stop_grace_period: 6m

volumes:
  nats-1:
  nats-2:
  nats-3:
  spool-1:
  spool-2:
