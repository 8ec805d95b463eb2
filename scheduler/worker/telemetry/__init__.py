"""What a worker reports: events, log lines, run statistics, health and metrics."""
