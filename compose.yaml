# The brokers, a database and the four services, for trying things on one machine. See docs/how-to/deploying.md.
name: redrive

x-password: &password ${REDRIVE_PASSWORD:?make one, as with echo REDRIVE_PASSWORD=$$(openssl rand -hex 16) > .env}

x-patience: &patience
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 30s

x-service: &service
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Twice the longest `grace`, which is respondent-data's 30 s, and 35 s.
  stop_grace_period: 95s
  healthcheck:
    <<: *patience
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/health/ready')"]

services:
  kafka:
    image: apache/kafka:4.2.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: NETWORK://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: NETWORK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: NETWORK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  rabbitmq:
    image: rabbitmq:4.2
    # Its data is filed under the host's name.
    hostname: rabbitmq
    # A health check run by root can leave a cookie file that the server may not read.
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: redrive
      RABBITMQ_DEFAULT_PASS: *password
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      <<: *patience
      test: [CMD, rabbitmq-diagnostics, --quiet, check_running]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: redrive
      POSTGRES_PASSWORD: *password
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *patience
      # Over TCP, since the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, redrive]

  advertisements:
    <<: *service
    command: [run, advertisements, --http, "0.0.0.0:8080", --store, "postgresql://redrive@postgres:5432/redrive"]
    environment:
      PGPASSWORD: *password
      # Until this names a User service, nobody may post.
      USER_ROUTE: ${USER_ROUTE:-http://127.0.0.1:8081}
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      postgres: {condition: service_healthy}

  respondent-data:
    <<: *service
    command: [run, respondent-data, --http, "0.0.0.0:8080"]
    environment:
      REDRIVE_BROKER: amqp://rabbitmq:5672
      REDRIVE_RABBITMQ_USERNAME: redrive
      REDRIVE_RABBITMQ_PASSWORD: *password
      REDRIVE_STORE: postgresql://redrive@postgres:5432/redrive
      PGPASSWORD: *password
      RATE_LIMITER_ENABLED: "false"
    ports: ["127.0.0.1:8071:8080"]
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}

  missions:
    <<: *service
    command: [run, missions, --http, "0.0.0.0:8080", --store, "postgresql://redrive@postgres:5432/redrive"]
    environment:
      REDRIVE_BROKER: kafka://kafka:19092
      PGPASSWORD: *password
      MAPBOX_OFFLINE: "true"
      # The service's default, `latest`, would pass over a command that is sent before its group has formed.
      MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_AUTO_OFFSET_RESET: earliest
    ports: ["127.0.0.1:8072:8080"]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  officer-delta:
    <<: *service
    command: [run, officer-delta, --http, "0.0.0.0:8080"]
    environment:
      REDRIVE_BROKER: kafka://kafka:19092
      # Where `redrive officer-delta stub-api` listens, once you start it in this container.
      API_URL: ${API_URL:-http://127.0.0.1:4001}
      OFFICER_DELTA_PAUSE_ON_OUTAGE: "true"
    ports: ["127.0.0.1:8073:8080"]
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  kafka:
  rabbitmq:
  postgres:
