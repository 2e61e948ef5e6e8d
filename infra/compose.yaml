# A Prefect server with PostgreSQL, an S3 server and a worker. See docs/infra.md.
#   infra/new-secrets infra/.env
#   docker compose -f infra/compose.yaml up --build
name: shardfit

x-shardfit: &shardfit
  image: shardfit:latest
  pull_policy: never # it is built here, and a registry's image of that name is not ours
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run infra/new-secrets infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run infra/new-secrets infra/.env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/new-secrets infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      start_period: 60s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only its S3 port asks for keys, so the other parts stay inside the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3-keys
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, --quiet, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  server:
    <<: *shardfit
    build: {context: .., dockerfile: infra/Dockerfile}
    command: [prefect, --no-prompt, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run infra/new-secrets infra/.env}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:${PORT:-4200}:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, --quiet, -O, /dev/null, "http://127.0.0.1:4200/api/health"]
      interval: 5s
      start_period: 180s

  bucket:
    <<: *shardfit
    restart: on-failure:5
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('shardfit', exist_ok=True)"]
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  worker:
    <<: *shardfit
    command: [prefect, worker, start, --pool, shardfit, --type, process, --install-policy, never]
    environment:
      <<: *s3-client
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING}
      PREFECT_API_URL: http://server:4200/api
    depends_on:
      bucket: {condition: service_completed_successfully}
      server: {condition: service_healthy}

volumes:
  postgres:
  s3:
