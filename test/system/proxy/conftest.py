import pytest

from harness import free_port
from harness.proxy import Instance, Proxy


@pytest.fixture
def make_proxy(zk, make_agent):
    """`make_proxy(via, agent={…}, **keys)`: a `Proxy`. The keys go under `proxy`, and `agent` has
    more options for `make_agent`."""

    def make(via=zk, agent={}, **keys):
        port = free_port()
        keys = {"listen": f"127.0.0.1:{port}", **keys}
        return Proxy(make_agent(via, proxy=keys, **agent), zk, port)

    return make


@pytest.fixture
def proxy(make_proxy):
    return make_proxy()


@pytest.fixture
def make_instance(owner):
    """`make_instance(proxy, name, **fields)`: an `Instance`, registered if a proxy is given."""

    def make(proxy=None, name="orders", **fields):
        instance = owner.own(Instance())
        instance.id = proxy and proxy.add(name, instance.port, **fields)
        return instance

    return make


@pytest.fixture
def instance(proxy, make_instance):
    """The only instance of `orders`."""
    return make_instance(proxy)
