# A trial on one machine, with a sample database; docs/deploy.md describes it.
# The passwords are known to all, so the databases and Kafka publish no port, and the rest only on 127.0.0.1.
name: treeline

x-credentials:
  - &postgres {POSTGRES_URL: "postgres://treeline:treeline@postgres:5432/sample"}
  - &kafka {KAFKA_BROKERS: "kafka:9092"}
  - &clickhouse {CLICKHOUSE_URL: "clickhouse://treeline:treeline@clickhouse:9000/treeline"}
  - &token {HTTP_TOKEN: "${TREELINE_TOKEN:-treeline}"}

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-healthy: &healthy {condition: service_healthy}

x-treeline: &treeline
  <<: *confined
  build: {context: ., dockerfile: deploy/Dockerfile}
  stop_grace_period: 30s
  volumes:
    - &config ./deploy/compose/treeline.yml:/treeline/treeline.yml:ro
    - /tmp
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]
    interval: 5s
    start_period: 1m

services:
  producer:
    <<: *treeline
    command: [producer]
    environment: {<<: [*postgres, *kafka, *token]}
    depends_on: {postgres: *healthy, kafka: *healthy}

  enricher:
    <<: *treeline
    command: [enricher]
    environment: {<<: [*kafka, *token]}
    # Without a name, so that each replica has its own.
    volumes: [*config, /tmp, /treeline/state]
    depends_on: {kafka: *healthy}

  consumer:
    <<: *treeline
    command: [consumer]
    environment: {<<: [*kafka, *clickhouse, *token]}
    depends_on: {kafka: *healthy, clickhouse: *healthy}

  api:
    <<: *treeline
    command: [api]
    environment: {<<: [*clickhouse, *token]}
    ports: ["127.0.0.1:8081:8080"]
    depends_on: {clickhouse: *healthy}

  monitor:
    <<: *treeline
    command: [monitor]
    environment: {<<: [*postgres, *kafka, *clickhouse, *token]}
    ports: ["127.0.0.1:8080:8080"]
    depends_on: {postgres: *healthy, kafka: *healthy, clickhouse: *healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment: {POSTGRES_DB: sample, POSTGRES_PASSWORD: postgres}
    volumes:
      - ./deploy/compose/sample.sql:/docker-entrypoint-initdb.d/sample.sql:ro
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, which stays closed until the sample is loaded.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      start_period: 1m

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      start_period: 1m

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    restart: unless-stopped
    environment: {CLICKHOUSE_USER: treeline, CLICKHOUSE_PASSWORD: treeline}
    ulimits: {nofile: 262144}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    healthcheck:
      test: [CMD, clickhouse-client, --user, treeline, --password, treeline, --query, SELECT 1]
      interval: 5s
      start_period: 1m

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.11.3
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:13.2.4
    read_only: false # it updates its bundled data sources in place, and loses them if it cannot
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/treeline.json
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/treeline.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/treeline.yml:ro
      - ./deploy/monitoring/dashboard.json:/etc/grafana/dashboards/treeline.json:ro
      - grafana:/var/lib/grafana

volumes: {postgres: {}, kafka: {}, clickhouse: {}, prometheus: {}, grafana: {}}
