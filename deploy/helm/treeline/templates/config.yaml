apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "treeline.name" . }}
  labels: {{- include "treeline.labels" . | nindent 4 }}
data:
  treeline.yml: {{ .Values.config | toJson }}
