{{- $pyroscope := .Values.pyroscope -}}
{{- $otlp := .Values.otlp | default dict -}}
{{- $traces := .Values.traces | default dict -}}
{{- $recordings := .Values.recordings | default dict -}}
{{- if not (or $pyroscope.url $otlp.url $traces.url $recordings.enabled) -}}
  {{- fail "there is nowhere to send to; set pyroscope.url, such as http://pyroscope.pyroscope.svc:4040, or traces.url, recordings.enabled or otlp.url" -}}
{{- end -}}
{{- $events := join "," (.Values.events | default list) | nospace | lower -}}
{{- $sysAdmin := or .Values.sysAdmin (regexMatch "(^|,)(all|alloc|survivor|native-alloc)(,|$)" $events) -}}
{{- $labels := list -}}
{{- range $name, $value := .Values.labels -}}
  {{- if contains "," (toString $value) -}}
    {{- fail (printf "labels.%s holds a comma, which separates labels; use another character" $name) -}}
  {{- end -}}
  {{- $isWhole := and (kindIs "float64" $value) (eq (floor $value) $value) -}}
  {{- $labels = append $labels (printf "%s=%v" $name (ternary (int64 $value) $value $isWhole)) -}}
{{- end -}}
{{- /* Each server has variables of its own, with its prefix, and its own mounts of secrets. */ -}}
{{- $access := dict -}}
{{- $secrets := dict -}}
{{- range $server, $prefix := dict "pyroscope" "" "otlp" "OTLP_" "traces" "TRACES_" -}}
  {{- $values := get $.Values $server | default dict -}}
  {{- if and $values.username (not ($values.secret | default dict).name) -}}
    {{- fail (printf "%s.username needs a password; set %s.secret.name" $server $server) -}}
  {{- end -}}
  {{- $_ := set $access (print $prefix "TENANT") $values.tenant -}}
  {{- $_ := set $access (print $prefix "USERNAME") $values.username -}}
  {{- range $field, $variable := dict "secret" (ternary "BEARER_TOKEN_FILE" "PASSWORD_FILE" (empty $values.username)) "ca" "CA_FILE" -}}
    {{- $secret := get $values $field | default dict -}}
    {{- if $secret.name -}}
      {{- $volume := print ($prefix | lower | replace "_" "-") $field -}}
      {{- $key := $secret.key | default (ternary "ca.crt" "token" (eq $field "ca")) -}}
      {{- $_ := set $secrets $volume $secret.name -}}
      {{- $_ := set $access (print $prefix $variable) (printf "/etc/jprof/%s/%s" $volume $key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $seccomp := .Values.seccompProfile | default (dict "type" (ternary "RuntimeDefault" "Unconfined" (empty (include "jprof.onOpenShift" .)))) -}}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) -}}
{{- if not $hasAppArmorField -}}
  {{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/jprof" "unconfined" -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "jprof.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "jprof.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "jprof.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "jprof.name" . }}
      hostPID: true
      # The agent takes up to 25 to send what it has.
      terminationGracePeriodSeconds: 30
      # Or a service named jprof would set JPROF_* variables.
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: jprof
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent]
          env:
            - name: JPROF_KUBERNETES_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with $pyroscope.url }}
            - name: JPROF_PYROSCOPE_URL
              value: {{ quote . }}
            {{- end }}
            {{- if $recordings.enabled }}
            - name: JPROF_OUTPUT_DIR
              value: /var/lib/jprof
            - name: JPROF_FORMAT
              value: jfr
            {{- end }}
            - name: JPROF_LISTEN
              value: "{{ .Values.address }}:{{ .Values.port }}"
            - name: JPROF_EVENT
              value: {{ $events | default (ternary "cpu" "all" (not $recordings.enabled)) | quote }}
            - name: JPROF_FREQUENCY
              value: {{ .Values.frequency | quote }}
            - name: JPROF_INTERVAL
              value: {{ .Values.interval | quote }}
            {{- $optional := dict "LABEL" (join "," $labels) "THREAD_LABELS" .Values.threadLabels "OPT_IN" .Values.optIn "DEBUG_NON_SAFEPOINTS" .Values.debugNonSafepoints "TRACES_URL" $traces.url "SLOWER_THAN" .Values.slowerThan "OUTPUT_DIR_LIMIT" (and $recordings.enabled $recordings.limit) "OTLP_URL" $otlp.url "OTLP_LINKS" $otlp.links "SPANS" .Values.spans "APP" (join "," (.Values.app | default list)) "CONTEXT" (join "," (.Values.context | default list)) }}
            {{- range $name, $value := merge $optional $access }}
            {{- if $value }}
            - name: JPROF_{{ $name }}
              {{- /* YAML reads an id such as 1234567 as a float, which would print with an exponent. */}}
              value: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}
            {{- end }}
            {{- end }}
            {{- /* The variable for all signals would take one receiver's secrets to the other too. */}}
            {{- range $signal, $headers := dict "PROFILES" $otlp.headers "TRACES" $traces.headers }}
            {{- if ($headers | default dict).name }}
            - name: OTEL_EXPORTER_OTLP_{{ $signal }}_HEADERS
              valueFrom:
                secretKeyRef: {name: {{ $headers.name | quote }}, key: {{ $headers.key | default "headers" | quote }}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # The API refuses false together with SYS_ADMIN.
            allowPrivilegeEscalation: {{ $sysAdmin }}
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
                {{- if .Values.debugNonSafepoints }}
                - DAC_OVERRIDE
                {{- end }}
                {{- if $sysAdmin }}
                - SYS_ADMIN
                {{- end }}
            seccompProfile: {{- toYaml $seccomp | nindent 14 }}
            # The default profiles of both keep a container from reading other processes.
            {{- if $hasAppArmorField }}
            appArmorProfile:
              type: Unconfined
            {{- end }}
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            # `report` and a recording by hand gather their output here.
            - name: tmp
              mountPath: /tmp
            {{- if $recordings.enabled }}
            - name: recordings
              mountPath: /var/lib/jprof
            {{- end }}
            {{- range $name, $_ := $secrets }}
            - name: {{ $name }}
              mountPath: /etc/jprof/{{ $name }}
              readOnly: true
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- if $recordings.enabled }}
        - name: recordings
          hostPath:
            path: {{ $recordings.hostPath | default "/var/lib/jprof" | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- range $name, $secret := $secrets }}
        - name: {{ $name }}
          secret:
            secretName: {{ $secret | quote }}
        {{- end }}
