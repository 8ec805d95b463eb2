"""A proxy on the loopback address that puts a server at a distance, by delaying each message."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

HOST = "127.0.0.1"


@contextmanager
def at_a_distance(url: str, round_trip: float) -> Iterator[str]:
    """The URL of a proxy that adds `round_trip` seconds to each call to the server at `url`."""
    command = [sys.executable, "-m", __name__, str(urlsplit(url).port), str(round_trip)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            # Directly, because a replica set would tell the driver its own address.
            yield f"mongodb://{HOST}:{proxy.stdout.readline().strip()}/?directConnection=true"
        finally:
            proxy.kill()


class _End(asyncio.Protocol):
    """One end of a connection. It passes what it receives to the other end after `delay`."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.other: asyncio.Transport | None = None

    def data_received(self, data: bytes) -> None:
        asyncio.get_running_loop().call_later(self.delay, self.other.write, data)

    def connection_lost(self, _: Exception | None) -> None:
        if self.other:
            asyncio.get_running_loop().call_later(self.delay, self.other.close)


class _Client(_End):
    def __init__(self, delay: float, port: int) -> None:
        super().__init__(delay)
        self._port = port

    def connection_made(self, transport: asyncio.Transport) -> None:
        transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect(transport))

    async def _connect(self, client: asyncio.Transport) -> None:
        loop = asyncio.get_running_loop()
        self.other, server = await loop.create_connection(
            lambda: _End(self.delay), HOST, self._port
        )
        server.other = client
        client.resume_reading()


async def _serve(port: int, round_trip: float) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Client(round_trip / 2, port), HOST)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), float(sys.argv[2])))
