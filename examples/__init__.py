"""Web applications that use the scheduler. See docs/web.md."""
