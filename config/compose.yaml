# KIT=/path/to/kit.tar docker compose -f config/compose.yaml run --rm import
# INHOUSE_API_KEY=... docker compose -f config/compose.yaml up -d
name: inhouse

x-sealed: &sealed
  image: inhouse
  build: ..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *sealed
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - assets:/var/lib/inhouse:ro
      - cache:/var/cache/inhouse  # quantised weights; safe to delete
      - data:/var/lib/inhouse-data  # files, batches, vector stores and conversations; back it up
      # - ./inhouse.toml:/etc/inhouse/inhouse.toml:ro
    environment:
      # In a container it listens beyond loopback, so it does not start without a key.
      INHOUSE_API_KEY: ${INHOUSE_API_KEY:-}
      INHOUSE_DATA_DIR: /var/lib/inhouse-data/data
      # INHOUSE_CONFIG: /etc/inhouse/inhouse.toml
    # gpus: all                 # with an image built for CUDA
    restart: unless-stopped
    stop_grace_period: 45s      # longer than shutdown_grace, so that running requests finish

  import:
    <<: *sealed
    profiles: [tools]
    network_mode: none
    command: [import, /kit.tar]
    volumes:
      - assets:/var/lib/inhouse
      - type: bind
        source: ${KIT:-../kit.tar}
        target: /kit.tar
        read_only: true
        bind: { create_host_path: false }

volumes:
  assets:
  cache:
  data:
