"""An ordinary Python client: `client.py requests|urllib|grpcio TARGET`.

test/system/harness/peers.py describes it.
"""

import sys
import time
from typing import Any, Callable
from urllib.request import urlopen

import grpc
import requests

MOST_CALLS = 50_000


def make_call(library: str, target: str) -> Callable[[], Any]:
    if library == "requests":
        session = requests.Session()
        return lambda: session.post(target, b"order").content
    if library == "grpcio":
        place = grpc.insecure_channel(target).unary_unary("/Orders/Place")
        return lambda: place(b"order")
    return lambda: urlopen(target, b"order").read()


if __name__ == "__main__":
    call = make_call(*sys.argv[1:])
    for _ in range(MOST_CALLS):
        print(call().decode(), flush=True)
        time.sleep(0.002)
