{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "treeline.name" $ }}
  labels: {{- merge (include "treeline.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "treeline.labels" $ | nindent 6 }}
  endpoints:
    - port: http
      scheme: {{ include "treeline.scheme" $ }}
      interval: {{ .interval }}
      {{- with .tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
