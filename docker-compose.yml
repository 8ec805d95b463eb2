services:
  mongo:
    image: mongo:8.0
    command: ["mongod", "--replSet", "rs0", "--bind_ip_all"]
    # This server asks for no password, so it must stay on loopback.
    ports: ["127.0.0.1:${MONGO_PORT:-27017}:27017"]
    volumes: ["mongo:/data/db"]
    healthcheck:
      # Forms the one-node replica set on the first start. Healthy means that it takes writes.
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - |
          const hello = db.hello();
          if (!hello.setName) rs.initiate({_id: "rs0", members: [{_id: 0, host: "mongo:27017"}]});
          quit(hello.isWritablePrimary ? 0 : 1);
      interval: 5s
      timeout: 10s
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 60s

  # For more workers: docker compose up --detach --scale worker=3
  worker:
    build: .
    env_file:
      - path: .env
        required: false
    environment:
      SCHEDULER_MONGO_URL: mongodb://mongo:27017/?replicaSet=rs0
      JOBS_EXPORT_DIR: /app/exports
    volumes: ["exports:/app/exports"]
    depends_on:
      mongo:
        condition: service_healthy
    init: true
    restart: unless-stopped
    # Above shutdown_timeout, with time left to give back the jobs that did not finish.
    stop_grace_period: 45s

volumes:
  exports:
  mongo:
