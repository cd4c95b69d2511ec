"""An ordinary WSGI application. test/system/harness/peers.py describes it."""

import threading
from typing import Iterable, Iterator
from wsgiref.types import StartResponse, WSGIEnvironment

next_event = threading.Semaphore(0)


def events() -> Iterator[bytes]:
    """Each event after the first waits for a request to /next."""
    for number in range(3):
        yield f"data: {number}\n\n".encode()
        next_event.acquire()


def application(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    path, body = request["PATH_INFO"], request["wsgi.input"].read()
    if path == "/events":
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return events()
    if path == "/next":
        next_event.release()
    fields = {"Request-Version": request["SERVER_PROTOCOL"], "Peer-Port": request["REMOTE_PORT"]}
    start_response("200 OK", list(fields.items()))
    return [body if path == "/echo" else request["SERVER_PORT"].encode()]
