"""caller.py direct|pick|proxy URL...: see test/bench/calling.py."""

import itertools
import sys
import time

import requests

way, *urls = sys.argv[1:]
session = requests.Session()
instances = itertools.cycle(urls)


def next_url() -> str:
    if way == "pick":
        return f"{session.get(urls[0]).json()['uri']}/small"
    return next(instances)


for line in sys.stdin:
    times = []
    end = time.perf_counter() + float(line)
    while (start := time.perf_counter()) < end:
        reply = session.get(next_url())
        assert reply.status_code == 200 and reply.content, reply
        times.append(time.perf_counter() - start)
    print(*times, flush=True)
