"""Asks an agent's DNS listener, with dnspython."""

from typing import Any

import dns.message
import dns.query
import dns.rcode

from harness import free_port
from harness.waiting import TIMEOUT


def query(name: str, kind: str = "A", **options: Any) -> dns.message.Message:
    """A name without a final dot is taken to be in the zone."""
    full_name = name if name.endswith(".") else f"{name}.service.zk."
    return dns.message.make_query(full_name, kind, **options)


class DnsClient:
    """Pass `settings` to the agent as `dns`."""

    def __init__(self) -> None:
        self.port = free_port()
        self.settings = {"listen": f"127.0.0.1:{self.port}"}

    def send(
        self, message: dns.message.Message, tcp: bool = False, host: str = "127.0.0.1"
    ) -> dns.message.Message:
        if tcp:
            return dns.query.tcp(message, host, TIMEOUT, self.port, one_rr_per_rrset=True)
        return dns.query.udp(message, host, TIMEOUT, self.port, one_rr_per_rrset=True)

    def ask(
        self, name: str, kind: str = "A", tcp: bool = False, **options: Any
    ) -> dns.message.Message:
        return self.send(query(name, kind, **options), tcp)

    def records(self, name: str, kind: str = "A", tcp: bool = False) -> list[str]:
        """The data of the answers, in the order sent."""
        return [record[0].to_text() for record in self.ask(name, kind, tcp).answer]

    def outcome(self, name: str, kind: str = "A") -> tuple[str, int]:
        """The response code and the number of answers."""
        reply = self.ask(name, kind)
        return dns.rcode.to_text(reply.rcode()), len(reply.answer)
