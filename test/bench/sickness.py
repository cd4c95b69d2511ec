"""Studies: what callers of each proxy see when one of three instances is sick but still listed.

Requests come at a fixed rate, whether or not the earlier ones are answered. A fixed number of
connections would all be stuck on a frozen instance at once, and so would hide how many callers
it holds up. All the proxies are called at the same time, and meet the same fault.
"""

import asyncio
import re
import time
from collections import Counter
from signal import SIGSTOP
from typing import Callable

from . import proxies
from .lab import Lab, Missing
from .model import Study
from .proxies import Backend
from .report import OURS, print_table, print_verdict

_RATE = 400
_HEALTHY_SECONDS, _SICK_SECONDS = 1, 5
_TIMEOUT = 1  # A request that takes longer has waited.
_REQUEST = f"GET /fragile HTTP/1.1\r\nHost: {proxies.SERVICE}\r\n\r\n".encode()


class _Callers:
    """Like a client's pool, they open a connection whenever none is idle."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def run(self, seconds: int) -> Counter[str]:
        start, calls = time.monotonic(), []
        for number in range(_RATE * seconds):
            await asyncio.sleep(start + number / _RATE - time.monotonic())
            calls.append(asyncio.create_task(self._call()))
        return Counter(await asyncio.gather(*calls))

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _call(self) -> str:
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port)
        )
        try:
            async with asyncio.timeout(_TIMEOUT):
                writer.write(_REQUEST)
                head = await reader.readuntil(b"\r\n\r\n")
                if head.startswith(b"HTTP/1.1 200"):
                    await reader.readexactly(int(re.findall(rb"(?i)length: (\d+)", head)[0]))
                    self._idle.append((reader, writer))
                    return "answered"
            outcome = "failed"
        except TimeoutError:
            outcome = "waited"
        except (EOFError, ConnectionError):
            outcome = "failed"
        writer.close()
        return outcome


async def _outcomes(ports: list[int], sicken: Callable[[], object]) -> list[Counter[str]]:
    callers = [_Callers(port) for port in ports]
    healthy = await asyncio.gather(*(each.run(_HEALTHY_SECONDS) for each in callers))
    assert all(set(outcomes) == {"answered"} for outcomes in healthy), healthy
    sicken()
    sick = await asyncio.gather(*(each.run(_SICK_SECONDS) for each in callers))
    for each in callers:
        each.close()
    return sick


def _study(name: str, fault: str, sicken: Callable[[Backend], object], may_wait: bool) -> Study:
    def run(lab: Lab) -> None:
        backends = [proxies.http_backend(lab) for _ in range(3)]
        ports = {}
        for proxy, start in {OURS: proxies.zkside, **proxies.PEERS}.items():
            try:
                ports[proxy] = start(lab, [backend.server.port for backend in backends]).port
            except Missing as missing:
                print(f"  {proxy} is skipped: {missing}")
        results = asyncio.run(_outcomes(list(ports.values()), lambda: sicken(backends[1])))

        total = _RATE * _SICK_SECONDS
        rows = [[f"of {total:,} GETs", "failed", f"waited over {_TIMEOUT} s"]]
        for proxy, outcomes in zip(ports, results):
            counts = outcomes["failed"], outcomes["waited"]
            rows.append([proxy, *(f"{count} ({count / total:.2%})" for count in counts)])
        print_table(rows)
        print_verdict("no GET fails", not results[0]["failed"])
        if may_wait:
            print_verdict("under 1% wait", results[0]["waited"] < total / 100)
        else:
            print_verdict("no GET waits", not results[0]["waited"])

    return Study(f"sick-{name}", f"proxied GETs while one of three instances {fault}", run)


SCENARIOS = [
    _study("killed", "is dead", lambda backend: backend.server.process.kill(), False),
    _study("503", "answers 503", lambda backend: backend.sick_file.touch(), False),
    _study("frozen", "is frozen", lambda backend: backend.server.process.signal(SIGSTOP), True),
]
