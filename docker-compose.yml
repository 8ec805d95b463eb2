services:
  mongo:
    image: mongo:8.0
    command: ["mongod", "--replSet", "rs0", "--bind_ip_all"]
    # The image sets this to 0, with which MongoDB 8 does not run on Linux kernels from 6.19.
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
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
    # The later file wins. The shell's variables stay out: its URL is for programs on the host.
    env_file:
      - config/compose.env
      - path: .env
        required: false
    environment:
      JOBS_EXPORT_DIR: /app/exports
    volumes: ["exports:/app/exports"]
    depends_on:
      mongo:
        condition: service_healthy
    init: true
    restart: unless-stopped
    # Above shutdown_timeout, with time left to give back the jobs that did not finish.
    stop_grace_period: 45s

  # Its token: docker compose exec dashboard cat /home/scheduler/secrets/scheduler_dashboard_token
  dashboard:
    build: .
    # Makes a random token at the first start. SCHEDULER_DASHBOARD_TOKEN in .env goes before it.
    command:
      - sh
      - -ec
      - |
        umask 077
        mkdir -p "$$SCHEDULER_SECRETS_DIR"
        token="$$SCHEDULER_SECRETS_DIR/scheduler_dashboard_token"
        test -s "$$token" || python -c 'import secrets; print(secrets.token_hex(24))' > "$$token"
        exec scheduler dashboard --host 0.0.0.0 --port 8081
    env_file:
      - config/compose.env
      - path: .env
        required: false
    environment:
      SCHEDULER_SECRETS_DIR: /home/scheduler/secrets
    # Inside, it has the port that the image's health check asks.
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8000}:8081"]
    depends_on:
      mongo:
        condition: service_healthy
    init: true
    restart: unless-stopped

volumes:
  exports:
  mongo:
