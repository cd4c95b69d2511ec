"""Either end of an HTTP/2 connection, frame by frame."""

from typing import Any, Iterator, Mapping, Sequence

import h2.config
import h2.connection
import h2.events

from .proxy import Message, Wire

Fields = Sequence[tuple[str, str]]


class Http2:
    """`h2` is the library's connection. What is done to it is sent by the next `next_event`."""

    def __init__(self, wire: Wire, is_client: bool = True) -> None:
        self.wire = wire
        settings = h2.config.H2Configuration(is_client, "latin-1", normalize_inbound_headers=False)
        self.h2: Any = h2.connection.H2Connection(settings)
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(2**30)
        self.h2.decoder.max_header_list_size = 2**20
        self.stalled: set[int] = set()  # The streams whose data is not acknowledged.
        self._events: list[Any] = []
        self._messages: dict[int, Message] = {}

    def flush(self) -> None:
        self.wire.send(self.h2.data_to_send())

    def start(
        self, method: str = "GET", path: str = "/", fields: Fields = (), end: bool = True
    ) -> int:
        """Send a request's head to `orders`, and return its stream."""
        id: int = self.h2.get_next_available_stream_id()
        pseudo = {":method": method, ":scheme": "http", ":authority": "orders", ":path": path}
        self.h2.send_headers(id, [*pseudo.items(), *fields], end_stream=end)
        return id

    def respond(self, id: int, body: bytes = b"", trailers: Mapping[str, str] = {}) -> None:
        self.h2.send_headers(id, [(":status", "200")])
        self.h2.send_data(id, body, end_stream=not trailers)
        if trailers:
            self.h2.send_headers(id, list(trailers.items()), end_stream=True)

    def next_event(self) -> Any:
        """Raises EOFError if the connection ends."""
        while not self._events:
            self.flush()
            if not (data := self.wire.socket.recv(65536)):
                raise EOFError
            self._events = self.h2.receive_data(data)
        event = self._events.pop(0)
        id = getattr(event, "stream_id", 0)
        if isinstance(event, (h2.events.RequestReceived, h2.events.ResponseReceived)):
            status = dict(event.headers).get(":status", "")
            self._messages[id] = Message(f"HTTP/2 {status}", event.headers)
        elif isinstance(event, h2.events.TrailersReceived):
            self._messages[id] = self._messages[id]._replace(trailers=event.headers)
        elif isinstance(event, h2.events.DataReceived):
            body = self._messages[id].body + event.data
            self._messages[id] = self._messages[id]._replace(body=body)
            if id not in self.stalled:
                self.h2.acknowledge_received_data(event.flow_controlled_length, id)
        return event

    def wait_for(self, kind: type) -> Any:
        while not isinstance(event := self.next_event(), kind):
            pass
        return event

    def messages(self) -> Iterator[tuple[int, Message]]:
        """Each whole request or response, with its stream."""
        while True:
            id = self.wait_for(h2.events.StreamEnded).stream_id
            yield id, self._messages.pop(id)

    def read(self) -> Message:
        return next(self.messages())[1]
