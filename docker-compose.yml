# A playground: its passwords are public, so its ports are published on loopback only.
# docs/compose.md says how to use it.
services:
  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://kafka:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"

  schema-registry:
    image: confluentinc/cp-schema-registry:8.0.0
    depends_on: [kafka]
    restart: on-failure
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: schema-registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092

  hana:
    build: .
    command: [sim, --hana, "0.0.0.0:39017", --workload, --tls-dir, /var/lib/spile, --tls-name, hana]
    ports: ["127.0.0.1:39017:39017"]
    volumes: ["certificates:/var/lib/spile"]

  worker:
    build: .
    command: [worker, /etc/spile/worker.properties]
    depends_on: [kafka, hana]
    ports: ["127.0.0.1:8083:8083"]
    environment:
      SPILE_CLUSTER_KEY: playground-cluster-key
      SPILE_REST_ADMIN_USERS: admin:playground
      SPILE_REST_READER_TOKENS: playground-metrics
      HANA_PASSWORD: Manager1
    volumes:
      - ./ops/worker.properties:/etc/spile/worker.properties:ro
      - certificates:/var/lib/spile:ro

  connector:
    image: curlimages/curl:8.11.1
    depends_on: [worker]
    command:
      - --silent
      - --show-error
      - --fail-with-body
      - --retry
      - "60"
      - --retry-delay
      - "2"
      - --retry-all-errors
      - --user
      - admin:playground
      - --request
      - PUT
      - --json
      - "@/etc/spile/example.json"
      - http://worker:8083/connectors/erp/config
    volumes: ["./connectors/hana-trigger/example.json:/etc/spile/example.json:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    depends_on: [worker]
    ports: ["127.0.0.1:9090:9090"]
    command: [--config.file=/etc/prometheus/prometheus.yml, --web.listen-address=0.0.0.0:9090]
    volumes:
      - ./ops/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./ops/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: playground
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/spile.json
    volumes:
      - ./ops/grafana/datasources.yml:/etc/grafana/provisioning/datasources/spile.yml:ro
      - ./ops/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/spile.yml:ro
      - ./ops/grafana/spile.json:/etc/grafana/dashboards/spile.json:ro

volumes:
  certificates:
