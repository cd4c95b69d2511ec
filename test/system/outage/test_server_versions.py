"""Servers of other versions than Debian's."""

import pytest

from harness import wait_for_value, wait_until
from harness.local import registered_path, unchecked
from harness.recipes import take

pytestmark = pytest.mark.spring


def test_the_main_job_works_on_3_9(make_zookeeper, make_network, make_agent):
    server = make_zookeeper(version="3.9")
    assert "version: 3.9." in server.command("srvr")
    tree, network = server.tree(), make_network(server)
    provider = make_agent(network, services=[unchecked()])
    caller = make_agent(server)
    path = registered_path(provider, tree)
    wait_for_value(lambda: caller.ids("orders"), tree.ids("orders"))
    take(caller, "/v1/locks/locks/a")

    session = tree.client.exists(path).ephemeralOwner
    network.expire(session)
    wait_until(lambda: (stat := tree.client.exists(path)) and stat.ephemeralOwner != session)

    assert provider.cli("drain", "orders", "--hold", "0s").returncode == 0
    wait_for_value(lambda: caller.ids("orders"), [])
