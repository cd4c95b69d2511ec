"""What a secure ensemble demands, and the files and settings that satisfy it."""

import socket
import ssl
from pathlib import Path
from typing import Any

from .kdc import Kdc
from .tls import Certificate

PASSWORDS = {"host1": "first-secret-7f3a", "host2": "second:secret é 91c4"}
CLEAR = dict.fromkeys(["tls", "ca_file", "cert_file", "key_file"])  # Takes TLS out of settings.
_DIGEST_LOGIN = "org.apache.zookeeper.server.auth.DigestLoginModule required"
_NAMES = ["DNS:localhost", "DNS:zk.test", "IP:127.0.0.1", "IP:127.0.0.2", "IP:::1"]


class Security:
    """TLS, and with `sasl` also "DIGEST-MD5" for PASSWORDS or "GSSAPI" against `kdc`.

    `authority` has issued the certificates `server` and `client`. Servers take `server_config`
    and `jvm_flags`. Agents take `environment`, and `settings` under `zookeeper`. A server's
    Kerberos name is zookeeper/localhost.
    """

    def __init__(
        self,
        folder: Path,
        sasl: str | None = None,
        client_certificates: bool = False,
        kdc: Kdc | None = None,
    ) -> None:
        self.folder, self.sasl, self.kdc = folder, sasl, kdc
        self.authority = Certificate(folder / "authority")
        self.server = Certificate(folder / "server", *_NAMES, issuer=self.authority)
        self.client = Certificate(folder / "client", issuer=self.authority)
        self.client_context = ssl.create_default_context(cafile=self.authority.file)
        self.client_context.check_hostname = False
        self.client_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.client_context.load_cert_chain(self.client.file, self.client.key_file)

        both = self.server.key_file.read_text() + self.server.file.read_text()
        self.server_config = [
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
            "secureClientPortAddress=127.0.0.1",
            "client.portUnification=true",
            f"ssl.keyStore.location={self._write('server.pem', both)}",
            f"ssl.trustStore.location={self.authority.file}",
            f"ssl.clientAuth={'need' if client_certificates else 'none'}",
        ]
        # With this file, Java asks no name server.
        hosts = self._write("hosts", f"127.0.0.1 localhost {socket.gethostname()}\n")
        self.jvm_flags = [f"-Djdk.net.hosts.file={hosts}"]
        self.environment = kdc.environment if kdc else {}
        self.settings: dict[str, Any] = {"tls": True, "ca_file": str(self.authority.file)}
        if client_certificates:
            self.settings["cert_file"] = str(self.client.file)
            self.settings["key_file"] = str(self.client.key_file)
        if sasl:
            self._demand_sasl(self._kerberos_login(kdc) if kdc else self._digest_login())

    def _digest_login(self) -> str:
        self.settings["sasl_file"] = str(self._write("sasl", f"host1:{PASSWORDS['host1']}\n"))
        self.server_config.append("fips-mode=false")  # By default, 3.9 refuses DIGEST-MD5.
        client = f'{_DIGEST_LOGIN} username="host1" password="{PASSWORDS["host1"]}"'
        jaas = self._write("client.conf", f"Client {{ {client}; }};\n")
        self.java_client_flag = f"-Djava.security.auth.login.config={jaas}"
        users = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
        return f"{_DIGEST_LOGIN} {users}"

    def _kerberos_login(self, kdc: Kdc) -> str:
        self.settings["kerberos"] = kdc.add("zkside/host1")
        self.jvm_flags.append(f"-Djava.security.krb5.conf={kdc.config_file}")
        server = kdc.add("zookeeper/localhost")
        return (
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true "
            f'isInitiator=false principal="{server["principal"]}" keyTab="{server["keytab"]}"'
        )

    def _demand_sasl(self, login: str) -> None:
        jaas = self._write("jaas.conf", f"Server {{ {login}; }};\n")
        self.jvm_flags.append(f"-Djava.security.auth.login.config={jaas}")
        self.server_config += [
            "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
            "enforce.auth.enabled=true",
            "enforce.auth.schemes=sasl,digest",  # The tests' own clients use the second.
        ]

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.touch(0o600)
        path.write_text(text)
        return path
