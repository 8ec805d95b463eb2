"""Sets Sentry up in a test's process, with a transport that only writes to a file."""

import json

_SET_UP = """
import json, logging, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

class ToFile(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open("sentry", "a") as file:
                file.write(json.dumps(event) + "\\n")

sentry_sdk.init(dsn="", transport=ToFile(), integrations=[{}])
"""


def set_up_sentry(*, logging):
    """The source that does it. `logging` makes events of error lines, as version 2 always did."""
    return _SET_UP.format("LoggingIntegration(event_level=logging.ERROR)" if logging else "")


def events(deployment):
    return [json.loads(line) for line in (deployment.folder / "sentry").read_text().splitlines()]
