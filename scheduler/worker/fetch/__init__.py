"""Finds due jobs, chooses the next ones and locks them.

The `poller` and the `notifier` tell `wakeups` which names have due jobs. The `dispatcher` asks each
such name's `source` for its next jobs, merges them with `choose`, and has the sources lock as many
as there are free `slots`. A new way of choosing jobs is a new kind of source: see `sources`.
"""
