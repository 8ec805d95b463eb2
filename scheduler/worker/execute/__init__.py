"""Runs locked jobs and stores their outcomes."""
