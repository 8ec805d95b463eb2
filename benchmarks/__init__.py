"""Timings against a real MongoDB. Run them with `python -m benchmarks`."""
