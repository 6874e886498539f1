apiVersion: v2
name: jprof
description: Continuous profiling of every JVM in a cluster, into Grafana Pyroscope
type: application
version: 0.1.0
appVersion: 0.1.0
# For securityContext.appArmorProfile.
kubeVersion: ">=1.30.0-0"
