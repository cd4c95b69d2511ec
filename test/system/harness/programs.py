"""Consul and the programs that speak its API. Each is installed on first use.

They need `micromamba`, Go and pip. `python3 -m harness.programs` installs all.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .cache import REPOSITORY, built_once

# Debian builds its Prometheus without discovery through Consul.
_CONDA_PACKAGES = ["consul=1.7.3", "traefik=3.7", "caddy=2.11", "prometheus=2.34"]
_CONSUL_TEMPLATE = "github.com/hashicorp/consul-template@v0.41.1"
_GO_CLIENT = "github.com/hashicorp/consul/api@v1.32.1"
_PY_CONSUL = "py-consul==1.9.0"


def _install_from_conda(folder: Path) -> None:
    create = ["micromamba", "create", "-qy", "-p", str(folder / "env"), "-c", "conda-forge"]
    subprocess.run(create + _CONDA_PACKAGES, check=True)


def _install_consul_template(folder: Path) -> None:
    env = {**os.environ, "GOBIN": str(folder)}
    subprocess.run(["go", "install", _CONSUL_TEMPLATE], env=env, check=True)


def program(name: str) -> Path:
    """The path of `consul`, `traefik`, `caddy`, `prometheus` or `consul-template`."""
    if name == "consul-template":
        return built_once(name, [Path(__file__)], _install_consul_template) / name
    return built_once("conda", [Path(__file__)], _install_from_conda) / "env" / "bin" / name


def go_client() -> Path:
    """test/interop/consul/client.go, built with Consul's official client."""
    source = REPOSITORY / "test/interop/consul/client.go"

    def build(folder: Path) -> None:
        shutil.copy(source, folder)
        for words in ("mod init client", f"get {_GO_CLIENT}", "build -buildvcs=false"):
            subprocess.run(["go", *words.split()], cwd=folder, check=True)

    return built_once("consul-go-client", [Path(__file__), source], build) / "client"


def py_consul() -> Path:
    """A folder to import `consul` from."""

    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "-q", "--target", str(folder)]
        subprocess.run([*pip, _PY_CONSUL], check=True)

    return built_once("py-consul", [Path(__file__)], install)


if __name__ == "__main__":
    program("consul")
    program("consul-template")
    go_client()
    py_consul()
