"""The MongoDB that `scheduler dev` starts when none answers."""

import socket

from pymongo.uri_parser import parse_uri

from scheduler.local.binary import require_extra
from scheduler.local.mongod import HOST, Mongod


def stand_in_for(url: str) -> Mongod | None:
    """Return a server to start at `url`, or None if one is there or is not ours to provide."""
    if not url.startswith("mongodb://"):
        return None
    parts = parse_uri(url, validate=False)
    (host, port), *other_hosts = parts["nodelist"]
    # Credentials, TLS or a set's name describe a server that someone set up, and that is down.
    options = {name.lower() for name in parts["options"]}
    set_up = parts["username"] or options & {"authmechanism", "replicaset", "ssl", "tls"}
    if set_up or other_hosts or host not in (HOST, "localhost") or _answers(host, port):
        return None

    require_extra()
    from platformdirs import user_data_path

    # A replica set remembers its address, so each port has its own data.
    directory = user_data_path("mongo-scheduler") / f"mongodb-{port}"
    return Mongod(directory, port=port, replica_set="dev", args=["--wiredTigerCacheSizeGB=1"])


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True
