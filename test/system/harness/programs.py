"""Consul and the programs that speak its API. Each is installed on first use.

They need `micromamba`, and consul-template needs Go. `python3 -m harness.programs` installs all.
"""

import os
import subprocess
from pathlib import Path

from .cache import built_once

_CONDA_PACKAGES = ["consul=1.7.3", "traefik=3.7", "caddy=2.11"]
_CONSUL_TEMPLATE = "github.com/hashicorp/consul-template@v0.41.1"


def _install_from_conda(folder: Path) -> None:
    create = ["micromamba", "create", "-qy", "-p", str(folder / "env"), "-c", "conda-forge"]
    subprocess.run(create + _CONDA_PACKAGES, check=True)


def _install_consul_template(folder: Path) -> None:
    env = {**os.environ, "GOBIN": str(folder)}
    subprocess.run(["go", "install", _CONSUL_TEMPLATE], env=env, check=True)


def program(name: str) -> Path:
    """The path of `consul`, `traefik`, `caddy` or `consul-template`."""
    if name == "consul-template":
        return built_once(name, [Path(__file__)], _install_consul_template) / name
    return built_once("conda", [Path(__file__)], _install_from_conda) / "env" / "bin" / name


if __name__ == "__main__":
    program("consul")
    program("consul-template")
