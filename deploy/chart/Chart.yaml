apiVersion: v2
name: jprof
description: Continuous profiling of every JVM in a cluster, into Grafana Pyroscope
type: application
version: 0.1.0
appVersion: 0.1.0
# For securityContext.seccompProfile.
kubeVersion: ">=1.19.0-0"
