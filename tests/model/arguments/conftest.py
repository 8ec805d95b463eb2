import pytest
from pydantic import SecretStr

from scheduler.model.arguments import Arguments, pack_by_name
from scheduler.model.codec import as_read
from scheduler.model.encryption import Keyring

KEYRING = Keyring([SecretStr("k" * 32)])


def _carry(annotation, value, *, by_name=False):
    """What a handler gets whose one parameter has this annotation, and the stored payload."""

    def handler(x): ...

    handler.__annotations__ = {"x": annotation}
    if by_name:
        payload = pack_by_name(KEYRING, {"x": value})
    else:
        payload = Arguments("job", handler, KEYRING).pack({"x": value})
    secrets = [] if payload.format > 1 else None
    in_a_worker = Arguments("job", handler, KEYRING)
    return in_a_worker.restore(as_read(payload.data), payload.shapes, secrets)["x"], payload


@pytest.fixture(scope="session")
def carry():
    return _carry
