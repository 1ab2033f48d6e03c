defaults:
  secret: credentials
  env: {KAFKA_BROKERS: "broker:9093"}
  tls: {postgres: postgres-ca, kafka: kafka-client, clickhouse: clickhouse-ca, http: server}
services:
  consumer:
    replicas: 5
    tls: {kafka: kafka-consumer}
metrics:
  serviceMonitor: {enabled: true}
