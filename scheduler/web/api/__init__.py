"""The HTTP API. Each module has one group of routes, with the requests that they take.

The docstrings of the routes and of their models appear in the OpenAPI document.
"""

from scheduler.web.api import adding, controls, managing, monitoring, reading

ROUTERS = (adding.router, managing.router, controls.router, reading.router, monitoring.router)
