{{- $name := include "loglane.name" . }}
# One address for gRPC and the console, for the first request of a Kafka client, and for a node that joins.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "loglane.labels" . | nindent 4 }}
spec:
  selector: {{- include "loglane.nodeLabels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: grpc, port: 9093, targetPort: grpc}
    - {name: peer, port: 9094, targetPort: peer}
    - {name: http, port: 9095, targetPort: http}
---
# Gives each pod a name. Nodes have to find each other in order to become ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "loglane.nodeLabels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "loglane.nodeLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 9095, targetPort: http}
