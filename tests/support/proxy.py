"""A proxy on the loopback address that puts a server at a distance, or behind a narrow link.

It runs in a process of its own, so a busy test or benchmark does not delay its messages.
"""

import asyncio
import math
import subprocess
import sys
from collections import deque
from contextlib import contextmanager
from urllib.parse import urlsplit

HOST = "127.0.0.1"
_CHUNK = 65_536


class Proxy:
    def __init__(self, process):
        self._process = process
        self.port = int(process.stdout.readline())
        # Directly, because a replica set would tell the driver its own address.
        self.url = f"mongodb://{HOST}:{self.port}/?directConnection=true"

    def set(self, round_trip=0.0, bytes_per_second=math.inf):
        """Change the link. All connections share its bandwidth, which is for each direction."""
        print(round_trip, bytes_per_second, file=self._process.stdin, flush=True)
        self._process.stdout.readline()


@contextmanager
def proxy_to(url, round_trip=0.0, bytes_per_second=math.inf):
    """A proxy that adds `round_trip` seconds to each call to the server at `url`."""
    command = [sys.executable, __file__, str(urlsplit(url).port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            proxy = Proxy(process)
            proxy.set(round_trip, bytes_per_second)
            yield proxy
        finally:
            process.kill()


class _Direction:
    """One direction of the link."""

    delay = 0.0
    bytes_per_second = math.inf
    busy_until = 0.0


class _End(asyncio.BufferedProtocol):
    """One end of a connection. It passes what it receives to the other end, late and in order."""

    def __init__(self, direction, other=None):
        self._direction = direction
        self._other = other
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(_CHUNK))
        self._under_way = deque()

    def connection_made(self, transport):
        self._transport = transport

    def get_buffer(self, _):
        return self._buffer

    def buffer_updated(self, size):
        link, sent_at = self._direction, self._loop.time()
        if link.bytes_per_second < math.inf:
            # Reading one chunk at a time gives each connection its share, as TCP does.
            link.busy_until = sent_at = max(sent_at, link.busy_until) + size / link.bytes_per_second
            self._transport.pause_reading()
            self._loop.call_at(sent_at, self._transport.resume_reading)
        self._send(bytes(self._buffer[:size]), sent_at)

    def connection_lost(self, _):
        if self._other:
            self._send(None, max(self._loop.time(), self._direction.busy_until))

    def _send(self, data, at):
        self._under_way.append(data)
        self._loop.call_at(at + self._direction.delay, self._deliver)

    def _deliver(self):
        if (data := self._under_way.popleft()) is None:
            self._other.close()
        elif not self._other.is_closing():
            self._other.write(data)


class _Client(_End):
    def __init__(self, up, down, port):
        super().__init__(up)
        self._down = down
        self._port = port

    def connection_made(self, transport):
        super().connection_made(transport)
        transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect(transport))

    async def _connect(self, client):
        try:
            self._other, _ = await self._loop.create_connection(
                lambda: _End(self._down, client), HOST, self._port
            )
        except OSError:  # The server is down.
            client.abort()
        else:
            client.resume_reading()


async def _serve(port):
    up, down = _Direction(), _Direction()
    server = await asyncio.get_running_loop().create_server(lambda: _Client(up, down, port), HOST)
    print(server.sockets[0].getsockname()[1], flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        round_trip, bytes_per_second = map(float, line.split())
        for direction in (up, down):
            direction.delay, direction.bytes_per_second = round_trip / 2, bytes_per_second
        print(flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
