"""The dashboard and the HTTP API. `app.dashboard()` builds them."""

from scheduler.web.access import Auth
from scheduler.web.site import build

__all__ = ["Auth", "build"]
