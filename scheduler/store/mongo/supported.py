"""Refuses servers that the scheduler does not support, where there is evidence of what they are."""

from collections.abc import Iterable

from scheduler.errors import InvalidSettings

_WIRE_VERSION_OF_7_0 = 21
# Services that speak MongoDB's protocol, by the domain of their hosts.
_LOOK_ALIKES = {
    ".docdb.amazonaws.com": "Amazon DocumentDB",
    ".docdb-elastic.amazonaws.com": "Amazon DocumentDB",
    ".cosmos.azure.com": "Azure Cosmos DB",
    ".firestore.goog": "Firestore",
}
_ADVICE = "The scheduler needs MongoDB 7.0 or newer, on your own servers or on Atlas."


def check_hosts(hosts: Iterable[str]) -> None:
    for host in hosts:
        for domain, service in _LOOK_ALIKES.items():
            if host.endswith(domain):
                raise InvalidSettings(f"{host} is {service}, which is not MongoDB. {_ADVICE}")


def check_wire_version(version: int) -> None:
    """`version` is `maxWireVersion` in the reply to `hello`."""
    if version < _WIRE_VERSION_OF_7_0:
        raise InvalidSettings(f"The server is too old: its wire version is {version}. {_ADVICE}")
