FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN useradd --uid 10001 --create-home scheduler

# From the least to the most often changed, so that editing a job rebuilds only the last layers.
WORKDIR /src
COPY requirements/runtime.txt ./
RUN pip install --no-deps --requirement runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY scheduler scheduler
RUN pip install --no-deps . && pip check

WORKDIR /app
RUN install --directory --owner 10001 exports
COPY config config
COPY jobs jobs

USER 10001
EXPOSE 8081
# Not urllib, which would go through the proxy that Docker may put in the environment.
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8081); c.request('GET', '/healthz'); r = c.getresponse(); print(r.read().decode()); raise SystemExit(r.status != 200)"]
# No shell stands in between, so SIGTERM reaches the worker.
CMD ["scheduler", "worker", "--http", "0.0.0.0:8081"]
