image:
  # Build it from deploy/Dockerfile, and push it to a registry that the cluster reaches.
  repository: jprof
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

pyroscope:
  # Required, such as http://pyroscope.pyroscope.svc:4040.
  url: ""
  tenant: ""
  # With a username, the secret holds a password. Without, a bearer token.
  username: ""
  secret:
    name: ""
    key: token
  # A secret with the PEM certificates to trust, in place of the image's.
  ca:
    name: ""
    key: ca.crt

# Any of cpu, wall, off-cpu, lock, lock-holder, alloc and all. The last two set uprobes in each JVM,
# and add SYS_ADMIN.
events: [cpu]
# Samples for each second of CPU time, and how much time each profile covers.
frequency: 19
interval: 15s
# Labels for every profile, such as {cluster: prod}. A value cannot hold a comma.
labels: {}
threadLabels: false
# Profile only pods with the annotation profiles.grafana.com/java.enabled: "true".
optIn: false
# Sets one flag in each JVM, so that what it compiles later has exact inlining. Adds DAC_OVERRIDE.
debugNonSafepoints: false

# Adds SYS_ADMIN, for nodes on which kernel.perf_event_paranoid is above 2.
sysAdmin: false
# RuntimeDefault if empty, or on OpenShift, Unconfined. With CRI-O up to 1.35, whose default profile
# blocks perf_event_open, give {type: Unconfined} or a Localhost profile that allows it.
seccompProfile: {}

# For /healthz, /readyz and /metrics. In a cluster with only IPv6, the address is "[::]".
address: 0.0.0.0
port: 9464
# More JPROF_* variables, or HTTPS_PROXY and NO_PROXY.
extraEnv: []

# The limits suit a node with 192 cores and 200 JVMs: see docs/cost.md.
resources:
  requests:
    cpu: 20m
    memory: 128Mi
  limits:
    cpu: "2"
    memory: 1Gi

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
podAnnotations: {}
podLabels: {}
