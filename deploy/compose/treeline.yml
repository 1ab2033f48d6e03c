# Every service reads this file, and has variables only for the systems that it talks to.
postgres:
  url: ${POSTGRES_URL}
kafka:
  brokers: ["${KAFKA_BROKERS}"]
clickhouse:
  url: ${CLICKHOUSE_URL}
http:
  listen: :8080
  tokens: ["${HTTP_TOKEN}"]
tables:
  - name: namespaces
  - name: issues
    exclude: [reporter_email]
hierarchy:
  table: namespaces
  parent: parent_id
  views:
    - name: hierarchy_issues
      table: issues
      namespace: namespace_id
