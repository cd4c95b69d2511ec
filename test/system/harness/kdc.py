"""MIT's Kerberos KDC, on loopback, with a configuration and a database of its own."""

import os
import subprocess
from pathlib import Path

from .ports import free_port, is_listening
from .process import Process
from .waiting import wait_until

REALM = "ZKSIDE.TEST"

# Nothing is looked up in DNS.
_CLIENT_CONFIG = """\
[libdefaults]
  default_realm = {realm}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_uri_lookup = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
[realms]
  {realm} = {{
    kdc = 127.0.0.1:{port}
  }}
"""
_KDC_CONFIG = """\
[realms]
  {realm} = {{
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
  }}
[logging]
  kdc = STDERR
"""


class Kdc:
    """A running KDC for REALM. Programs find it through `environment`, or `config_file`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.port = free_port()
        self.config_file = self.write_config(folder / "krb5.conf", self.port)
        self.environment = {"KRB5_CONFIG": str(self.config_file)}
        profile = folder / "kdc.conf"
        profile.write_text(_KDC_CONFIG.format(realm=REALM, folder=folder, port=self.port))
        self._environment = {
            **self.environment,
            "KRB5_KDC_PROFILE": str(profile),
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
        }
        self._run("kdb5_util", "create", "-s", "-P", "master")
        self.process = Process(["krb5kdc", "-n"], folder / "kdc", self._environment)
        wait_until(lambda: not self.process.running or is_listening(self.port))
        assert self.process.running, self.process

    @staticmethod
    def write_config(path: Path, port: int) -> Path:
        """A krb5.conf whose KDC is at this port."""
        path.write_text(_CLIENT_CONFIG.format(realm=REALM, port=port))
        return path

    def add(self, name: str, ticket_seconds: int = 36000) -> dict[str, str]:
        """A new principal with its keytab, as a value for `zookeeper.kerberos`."""
        keytab = self.folder / f"{name.replace('/', '_')}.keytab"
        self.admin("add_principal", "-randkey", "-maxlife", f"{ticket_seconds}s", name)
        self.admin("ktadd", "-k", keytab, name)
        return {"principal": f"{name}@{REALM}", "keytab": str(keytab)}

    def logins(self, principal: str) -> int:
        """How many ticket-granting tickets it has issued to a principal."""
        lines = self.process.stderr.splitlines()
        return sum(all(word in line for word in ("AS_REQ", "ISSUE", principal)) for line in lines)

    def admin(self, *command: object) -> None:
        self._run("kadmin.local", "-p", "admin", *command)

    def close(self) -> None:
        self.process.close()

    def _run(self, *command: object) -> None:
        words = [str(word) for word in command]
        done = subprocess.run(words, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
