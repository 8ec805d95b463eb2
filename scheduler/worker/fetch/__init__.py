"""Finds due jobs, chooses the next ones and locks them."""
