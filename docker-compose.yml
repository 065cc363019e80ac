# Needs CATE_API_KEYS and POSTGRES_PASSWORD, in the environment or in a .env file.
# Every other CATE_* or AWS_* setting in that file reaches the API and the workers.
# More workers: docker compose up -d --scale worker=4

x-cate: &cate
  build: .
  init: true
  env_file:
    - path: .env
      required: false
  restart: unless-stopped
  stop_grace_period: 30s
  volumes:
    - data:/data
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

# These come before any in .env.
x-settings: &settings
  CATE_DATA_DIR: /data
  CATE_DATABASE_URL: ${CATE_DATABASE_URL:-postgresql://cate@postgres/cate}
  CATE_REDIS_URL: ${CATE_REDIS_URL:-redis://redis:6379}
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a secret of your own}

x-often: &often
  interval: 5s
  timeout: 5s
  retries: 5

services:
  api:
    <<: *cate
    command: cate serve --host 0.0.0.0 --workers 0
    environment:
      <<: *settings
      CATE_API_KEYS: ${CATE_API_KEYS:?set CATE_API_KEYS, as in KEY:admin,OTHER_KEY:predict}
    ports:
      - ${CATE_PORT:-8000}:8000
    healthcheck:
      <<: *often
      start_period: 120s
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health/ready')

  worker:
    <<: *cate
    command: cate worker
    environment:
      <<: *settings
      CATE_API_KEYS: ""
      CATE_THREADS: ${CATE_THREADS:-}
      CATE_HEARTBEAT_FILE: /tmp/heartbeat
    healthcheck:
      <<: *often
      start_period: 180s
      test: find /tmp/heartbeat -mmin -1 | grep -q .

  # No port is published, and nothing is saved: the queue is rebuilt from PostgreSQL.
  redis:
    image: redis:7-alpine
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      <<: *often
      test: redis-cli ping | grep -q PONG

  postgres:
    image: postgres:15-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: cate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a secret of your own}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *often
      test: pg_isready --host 127.0.0.1 --username cate

volumes:
  data:
  postgres:
