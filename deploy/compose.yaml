# docker compose -f deploy/compose.yaml up -d
name: pepe

services:
  pepe:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: pepe:local
    restart: unless-stopped
    init: true
    # Keys, as NAME=value lines.
    env_file:
      - path: pepe.env
        required: false
    ports:
      - 127.0.0.1:4000:4000
    volumes:
      - home:/var/lib/pepe
    read_only: true
    tmpfs:
      - /tmp:size=256m,mode=1777
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    pids_limit: 4096
    ulimits:
      core: 0
    # Above server.drain_ms, with time to end workers and containers.
    stop_grace_period: 45s
    logging:
      driver: json-file
      options:
        max-size: 20m
        max-file: "5"

volumes:
  home:
