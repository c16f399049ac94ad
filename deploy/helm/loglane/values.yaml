# docs/kubernetes.md explains these.

# 3 or more. A trial may have 1, and then cannot grow.
replicas: 3

image:
  repository: loglane
  # The chart's appVersion unless given.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Threads and the memory budget follow the limits.
resources:
  requests:
    cpu: 1
    memory: 2Gi
  limits:
    cpu: 2
    memory: 2Gi

# For each node. Kubernetes does not let an upgrade change these.
storage:
  size: 100Gi
  # The cluster's default class unless given.
  className: ""

# Broker settings, such as `num.partitions: 12`.
settings: {}

# More variables for the nodes, such as LOGLANE_OTLP_ENDPOINT, as in a container's `env`.
env: []

log:
  filter: info
  format: text

security:
  # With false there is no TLS and no login: whoever reaches a port can use it.
  enabled: true
  # A secret with the keys `password`, of the user admin, and `super-users`. One is generated unless given.
  adminSecret: ""
  # Secrets with the keys `tls.crt`, `tls.key` and `ca.crt`. They are generated unless given.
  tlsSecret: ""
  peerTlsSecret: ""
  certManager:
    # Has cert-manager issue and renew the certificates that would be generated.
    enabled: false
    # The issuer of the certificate that clients see. Unless given, an authority of the release's own.
    issuerRef: {}

# Where deploy/seccomp.json is under each kubelet's seccomp directory. It allows io_uring.
seccompProfile: ""

restart:
  # How long a pod that is told to stop keeps serving while other nodes are down or behind.
  waitSeconds: 300
  # How long a restarted pod is ready before the next one goes.
  pauseSeconds: 10

# How firmly pods keep to different zones and machines: ScheduleAnyway or DoNotSchedule.
spread:
  zones: ScheduleAnyway
  machines: ScheduleAnyway

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
clusterDomain: cluster.local
# Whether pods have IPv6 addresses.
ipv6: false

networkPolicy:
  enabled: true
  # Who may reach the Kafka, gRPC and HTTP ports: by default, the pods of this namespace.
  clients:
    - podSelector: {}
  # Who else may reach the HTTP port.
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

external:
  # Adds a service for each pod, which clients reach as POD.DOMAIN, and one for all, as NAME-external.DOMAIN.
  enabled: false
  domain: ""
  port: 9192
  # LoadBalancer, or ClusterIP behind a gateway that routes TLS by server name.
  type: LoadBalancer
  annotations: {}
  sourceRanges: []

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A config map for Grafana's sidecar.
  dashboard: false
  interval: 30s
  # Added to all three, for the selectors of Prometheus.
  labels: {}
