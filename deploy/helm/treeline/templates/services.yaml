{{- range $name, $_ := .Values.services }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "treeline.labels" $) $name }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "treeline.name" $ }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not (has $name (list "api" "monitor")) }}
  clusterIP: None
  {{- end }}
  {{- if ne $name "api" }}
  # Status and metrics matter most when something is wrong.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
