# Three nodes for development, without TLS or logins and so published on loopback only:
#
#   docker compose -f deploy/compose.yaml up --build
#
# Kafka clients use localhost:9092 from the host, and node1:9092 from another container.
name: loglane

x-node: &node
  image: loglane:0.1.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    - seccomp=./seccomp.json
  mem_limit: 1g
  healthcheck:
    test: [CMD, loglane, cluster, status, --timeout, 3s]
    interval: 10s

x-environment: &environment
  LOGLANE_INSECURE: "true"
  LOGLANE_PEERS: 1=node1:9094,2=node2:9094,3=node3:9094
  LOGLANE_KAFKA_LISTEN: 0.0.0.0:9092
  LOGLANE_GRPC_LISTEN: 0.0.0.0:9093
  LOGLANE_PEER_LISTEN: 0.0.0.0:9094
  LOGLANE_HTTP_LISTEN: 0.0.0.0:9095
  LOGLANE_KAFKA_LISTENERS: host=0.0.0.0:9192

services:
  node1:
    <<: *node
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      <<: *environment
      LOGLANE_NODE_ID: 1
      LOGLANE_KAFKA_ADVERTISED_LISTENERS: host=127.0.0.1:9092
    ports: ["127.0.0.1:9092:9192", "127.0.0.1:9093:9093", "127.0.0.1:9095:9095"]
    volumes: ["node1:/var/lib/loglane"]

  node2:
    <<: *node
    environment:
      <<: *environment
      LOGLANE_NODE_ID: 2
      LOGLANE_KAFKA_ADVERTISED_LISTENERS: host=127.0.0.1:9192
    ports: ["127.0.0.1:9192:9192", "127.0.0.1:9193:9093", "127.0.0.1:9195:9095"]
    volumes: ["node2:/var/lib/loglane"]

  node3:
    <<: *node
    environment:
      <<: *environment
      LOGLANE_NODE_ID: 3
      LOGLANE_KAFKA_ADVERTISED_LISTENERS: host=127.0.0.1:9292
    ports: ["127.0.0.1:9292:9192", "127.0.0.1:9293:9093", "127.0.0.1:9295:9095"]
    volumes: ["node3:/var/lib/loglane"]

volumes:
  node1:
  node2:
  node3:
