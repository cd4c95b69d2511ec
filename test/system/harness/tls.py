"""Certificates, and TLS for the harness's own connections."""

import contextlib
import socket
import ssl
import subprocess
import threading
from pathlib import Path


def _openssl(*arguments: object) -> None:
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


class Certificate:
    """A new self-signed certificate for names such as "IP:127.0.0.1" and "DNS:orders.test".

    With an `issuer` it is signed by that one instead, and can be `expired`.
    `context` serves it.
    """

    def __init__(
        self,
        folder: Path,
        *names: str,
        common_name: str = "",
        issuer: "Certificate | None" = None,
        expired: bool = False,
    ) -> None:
        folder.mkdir(parents=True)
        self.file, self.key_file = folder / "certificate.pem", folder / "key.pem"
        request = "req -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
        request += ["-subj", f"/CN={common_name or folder.name}", "-keyout", str(self.key_file)]
        if names:
            request += ["-addext", f"subjectAltName={','.join(names)}"]
        signer = ["-CA", issuer.file, "-CAkey", issuer.key_file] if issuer else []
        if expired:  # Only `x509` takes 0 days.
            _openssl(*request, "-out", folder / "request.pem")
            signing = ["-req", "-in", folder / "request.pem", "-copy_extensions", "copy", *signer]
            _openssl("x509", *signing, "-days", 0, "-out", self.file)
        else:
            _openssl(*request, "-x509", *signer, "-days", 2, "-out", self.file)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.file, self.key_file)


class TlsPeer:
    """TLS over a socket. Unlike an SSLSocket, one thread may read it while another writes."""

    def __init__(self, peer: socket.socket, context: ssl.SSLContext) -> None:
        self._socket = peer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        serves = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, serves)
        self._lock = threading.Lock()
        while not self._shake_hands():
            if not self._fill():
                raise ConnectionResetError("closed in the handshake")

    def recv(self, size: int) -> bytes:
        while True:
            with self._lock, contextlib.suppress(ssl.SSLWantReadError):
                return self._tls.read(size)
            if not self._fill():
                return b""

    def sendall(self, data: bytes) -> None:
        with self._lock:
            self._tls.write(data)
            records = self._outgoing.read()
        self._socket.sendall(records)

    def _shake_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._socket.sendall(self._outgoing.read())
        return True

    def _fill(self) -> bool:
        records = self._socket.recv(65536)
        with self._lock:
            self._incoming.write(records)
        return bool(records)
