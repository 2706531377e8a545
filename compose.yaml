# A gallery in PostgreSQL, and a server for it. docs/reference/postgres.md explains it.
# Put model.onnx and photos/ in ./data, and set POSTGRES_PASSWORD and NEARKIN_TOKEN. Then:
#
#   docker compose run --rm enrol
#   docker compose up

x-nearkin: &nearkin
  build: .
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set a password for the database}
    NEARKIN_TOKEN: ${NEARKIN_TOKEN:?Set a token for the clients}
  volumes:
    - ./data:/data:ro
  depends_on:
    database:
      condition: service_healthy

services:
  database:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: nearkin
      POSTGRES_DB: nearkin
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set a password for the database}
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      # By TCP, since a first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  enrol:
    <<: *nearkin
    profiles: [tools]
    command:
      - gallery
      - add
      - &gallery postgresql://nearkin@database/nearkin?gallery=known
      - /data/photos
      - --model
      - /data/model.onnx

  server:
    <<: *nearkin
    command: [serve, *gallery, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:8000:8000
    restart: unless-stopped

volumes:
  database:
