# Lets Pepe run commands in containers of their own. Whoever has the engine's socket is root on its machine.
# docker compose -f deploy/compose.yaml -f deploy/compose.engine.yaml up -d
services:
  pepe:
    environment:
      PEPE_HOME: ${PEPE_DATA:?the folder for Pepe's home, owned by user 10001}
    volumes:
      # At the same path inside as outside, since the engine looks for an agent's folders on its own machine.
      - ${PEPE_DATA}:${PEPE_DATA}
      - ${ENGINE_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add:
      - ${ENGINE_GROUP:?the number of the group that owns the engine's socket}
