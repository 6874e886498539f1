{{- if include "jprof.onOpenShift" . -}}
# Of OpenShift's own constraints, only this one admits hostPID together with added capabilities.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "jprof.metadata" . | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "jprof.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "jprof.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "jprof.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
