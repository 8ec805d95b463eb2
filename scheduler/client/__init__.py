"""The calls that applications make. Each is written once, as a coroutine."""
