"""Web applications that use the scheduler. See docs/how-to/use-in-web-apps.md."""
