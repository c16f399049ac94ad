apiVersion: v2
name: loglane
description: A Kafka-compatible broker cluster in one binary
type: application
version: 0.1.0
appVersion: 0.1.0
# Pods learn their ordinal from a label that came with 1.28.
kubeVersion: ">=1.28.0-0"
