import pytest

from harness.consul import consul_settings
from harness.agent import merged


@pytest.fixture
def make_api(make_agent, owner):
    """`make_api(via, **config)`: the `ConsulApi` of a new agent, which is its `agent`."""

    def make(via=None, **config):
        api, settings = consul_settings(owner.path("token"))
        api.agent = make_agent(via, **merged(settings, config))
        return api

    return make


@pytest.fixture
def api(make_api):
    return make_api()
