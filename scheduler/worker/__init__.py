"""The worker: finds due jobs, locks them, runs them and stores how they ended."""
