image:
  # Build it from deploy/Dockerfile, and push it to a registry that the cluster reaches.
  repository: jprof
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One of traces.url, recordings.enabled, pyroscope.url and otlp.url is required.

# Explains each slow request in its own trace.
traces:
  # The OTLP/HTTP receiver that the applications export to, such as http://otel-collector.monitoring.svc:4318.
  url: ""
  tenant: ""
  # With a username, the secret holds a password. Without, a bearer token.
  username: ""
  secret:
    name: ""
    key: token
  # A secret with the PEM certificates to trust, in place of pyroscope.ca or the image's.
  ca:
    name: ""
    key: ca.crt
  # A secret with the value of OTEL_EXPORTER_OTLP_TRACES_HEADERS. A change to it needs a restart of the pods.
  headers:
    name: ""
    key: headers
# What counts as a slow request, for traces and metrics. It is 250ms if empty. Without traces,
# setting it turns on the metrics of slow requests, which need wall among the events.
slowerThan: ""

# Keeps JFR files on each node, for `kubectl exec ... report`. They outlive the pod, and the release too.
recordings:
  enabled: false
  hostPath: /var/lib/jprof
  # Past this size, the oldest files are deleted.
  limit: 1GiB

pyroscope:
  # Such as http://pyroscope.pyroscope.svc:4040.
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

# Pyroscope's tenant and credentials go to this receiver only if it is the only server.
otlp:
  # An OTLP/HTTP receiver of profiles, such as http://otel-collector.monitoring.svc:4318.
  url: ""
  tenant: ""
  # With a username, the secret holds a password. Without, a bearer token.
  username: ""
  secret:
    name: ""
    key: token
  # A secret with the PEM certificates to trust, in place of pyroscope.ca or the image's.
  ca:
    name: ""
    key: ca.crt
  # A secret with the value of OTEL_EXPORTER_OTLP_PROFILES_HEADERS. A change to it needs a restart of the pods.
  headers:
    name: ""
    key: headers
  # Sends trace ids too. Pyroscope before 2.1 would make a series of each.
  links: false

# Any of cpu, wall, off-cpu, lock, lock-holder, perf:NAME, alloc, survivor, native-alloc and all. The
# last four set uprobes in each JVM, and add SYS_ADMIN. If this is empty, it is cpu, or with recordings,
# all that can be had without SYS_ADMIN. Traces turn on what they need by themselves.
events: []
# Samples for each second of CPU time, and how much time each profile covers.
frequency: 19
interval: 15s
# Labels for every profile, such as {cluster: prod}. A value cannot hold a comma.
labels: {}
threadLabels: false
# Sends each sample's route, and its span's id and name.
spans: false
# Up to four keys of the logging context (MDC) to label samples with, such as [tenant].
context: []
# The packages of the applications' own code, such as [com.shop]. They are stored in the agent's files, and are
# worked out if this is empty.
app: []
# Profile only pods with the annotation profiles.grafana.com/java.enabled: "true".
optIn: false
# Sets one flag in each JVM, so that what it compiles later shows its inlined methods. Adds DAC_OVERRIDE.
debugNonSafepoints: false

# Adds SYS_ADMIN, for nodes on which kernel.perf_event_paranoid is above 2. With it, traces and recordings
# also have allocations, which name the culprits of collections.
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
