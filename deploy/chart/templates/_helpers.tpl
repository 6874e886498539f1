{{- define "jprof.name" -}}
{{- ternary .Release.Name (printf "%s-jprof" .Release.Name) (contains "jprof" .Release.Name) -}}
{{- end }}

{{- define "jprof.selector" -}}
app.kubernetes.io/name: jprof
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "jprof.metadata" -}}
name: {{ include "jprof.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "jprof.selector" . | nindent 2 }}
{{- end }}

{{- define "jprof.onOpenShift" -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end -}}
{{- end }}
