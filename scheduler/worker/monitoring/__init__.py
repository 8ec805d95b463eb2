"""Health, readiness and Prometheus metrics for `scheduler worker --http`."""
