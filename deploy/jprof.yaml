---
# Source: jprof/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jprof
  namespace: "jprof"
  labels:
    app.kubernetes.io/name: jprof
    app.kubernetes.io/instance: "jprof"
---
# Source: jprof/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jprof-jprof
  labels:
    app.kubernetes.io/name: jprof
    app.kubernetes.io/instance: "jprof"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
# Source: jprof/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: jprof-jprof
  labels:
    app.kubernetes.io/name: jprof
    app.kubernetes.io/instance: "jprof"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: jprof-jprof
subjects:
  - kind: ServiceAccount
    name: jprof
    namespace: "jprof"

---
# Source: jprof/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jprof
  namespace: "jprof"
  labels:
    app.kubernetes.io/name: jprof
    app.kubernetes.io/instance: "jprof"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jprof
      app.kubernetes.io/instance: "jprof"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jprof
        app.kubernetes.io/instance: "jprof"
    spec:
      serviceAccountName: jprof
      hostPID: true
      # The agent takes up to 25 to send what it has.
      terminationGracePeriodSeconds: 30
      # Or a service named jprof would set JPROF_* variables.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: jprof
          image: "jprof:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [agent]
          env:
            - name: JPROF_KUBERNETES_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: JPROF_PYROSCOPE_URL
              value: "http://pyroscope.pyroscope.svc:4040"
            - name: JPROF_LISTEN
              value: "0.0.0.0:9464"
            - name: JPROF_EVENT
              value: "cpu"
            - name: JPROF_FREQUENCY
              value: "19"
            - name: JPROF_INTERVAL
              value: "15s"
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 20m
              memory: 128Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # The API refuses false together with SYS_ADMIN.
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                - SYS_PTRACE
                - DAC_READ_SEARCH
                - CHECKPOINT_RESTORE
                - SYSLOG
                - SYS_RESOURCE
            seccompProfile:
              type: RuntimeDefault
            # The default profiles of both keep a container from reading other processes.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            # `report` and a recording by hand gather their output here.
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
