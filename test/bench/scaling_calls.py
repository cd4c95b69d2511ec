"""Every route and command, and whether its work grows with the site.

The calls of a cycle are made in order, and leave things as they were. `{big}` is the service with
many instances and `{id}` one of them, `{lease}` is the last one granted, and `{n}` is new each
time.
"""

from typing import NamedTuple


class Call(NamedTuple):
    text: str  # "METHOD PATH", or a command's arguments.
    grows: bool = False
    body: str | None = None


_SERVICE = '{"name":"extra","port":7001,"checks":[{"ttl":"1h"}]}'
_RULES = '{"split":{"metadata":{"track":"canary"},"percent":5}}'
_EXTRA = "--name extra --port 7001 --check"

ROUTES = [
    [Call("GET /v1/services", grows=True)],
    [Call("GET /v1/services/{big}", grows=True)],
    [Call("GET /v1/services/{big}?all=true&order=id", grows=True)],
    [Call("GET /v1/services/{big}?meta.track=canary", grows=True)],
    [Call("GET /v1/pick/{big}")],
    [Call("GET /v1/pick/{big}?key=customer-{n}")],
    [Call("GET /v1/pick/{big}?exclude=127.0.0.1:1")],
    [Call("GET /v1/events", grows=True)],
    [Call("GET /v1/explain/{big}", grows=True)],
    [Call("GET /v1/explain/local-0")],
    [Call("GET /v1/doctor", grows=True)],
    [Call("GET /v1/sd/prometheus", grows=True)],
    [Call("GET /metrics", grows=True)],
    [Call("GET /v1/status"), Call("GET /healthz"), Call("GET /readyz")],
    [Call("GET /v1/status/{big}", grows=True), Call("GET /v1/traffic")],
    [Call("GET /"), Call("GET /v1/openapi.yaml")],
    [Call("GET /v1/local", grows=True)],
    [Call("POST /v1/reload", grows=True)],
    [
        Call("PUT /v1/local/extra?wait=20s", body=_SERVICE),
        Call("GET /v1/local/extra"),
        Call("PUT /v1/local/extra/heartbeat"),
        Call("PATCH /v1/local/extra?wait=20s", body='{"metadata":{"track":"canary"}}'),
        Call("DELETE /v1/local/extra?wait=20s"),
    ],
    [
        Call("PUT /v1/local/local-0/drain?wait=20s"),
        Call("DELETE /v1/local/local-0/drain?wait=20s"),
    ],
    [
        Call("PUT /v1/drain?wait=60s", grows=True),
        Call("DELETE /v1/drain?wait=60s", grows=True),
    ],
    [
        Call("PUT /v1/rules/{big}", body=_RULES),
        Call("GET /v1/rules/{big}"),
        Call("GET /v1/rules"),
        Call("DELETE /v1/rules/{big}"),
    ],
    [
        Call("POST /v1/locks/locks/stock"),
        Call("GET /v1/locks/locks/stock"),
        Call("PUT /v1/leases/{lease}"),
        Call("DELETE /v1/leases/{lease}"),
    ],
    [
        Call("POST /v1/elections/leaders/batch"),
        Call("GET /v1/elections/leaders/batch"),
        Call("DELETE /v1/leases/{lease}"),
    ],
    [Call("POST /v1/ids/ids/invoices")],
    [
        Call("POST /v1/queues/queues/mail", body="item"),
        Call("POST /v1/claims/queues/mail"),
        Call("POST /v1/leases/{lease}/ack"),
    ],
    [Call("GET /v1/config")],
    [Call("GET /v1/config/shop", grows=True)],
    [Call("GET /v1/config/shop?resolve=true&origins=true", grows=True)],
    [Call("GET /v1/config/shop?format=env", grows=True)],
    [
        # It waits until the agent shows the new key, and ZooKeeper can only list them all.
        Call("PUT /v1/config-values/shop/extra", grows=True, body="value"),
        Call("GET /v1/config-values/shop/extra"),
        Call("DELETE /v1/config-values/shop/extra"),
    ],
]

CONSUL_ROUTES = [
    [Call("GET /v1/health/service/{big}?passing", grows=True)],
    [Call("GET /v1/health/service/local-0?passing")],
    [Call("GET /v1/catalog/service/{big}", grows=True)],
    [Call("GET /v1/catalog/services", grows=True)],
    [Call("GET /v1/health/state/any", grows=True)],
    [Call("GET /v1/agent/services", grows=True)],
    [Call("GET /v1/agent/self"), Call("GET /v1/status/leader")],
    [
        Call("PUT /v1/agent/service/register", body='{"Name":"extra","Port":7001}'),
        Call("PUT /v1/agent/service/deregister/extra"),
    ],
]

COMMANDS = [
    [Call("status", grows=True)],
    [Call("services", grows=True)],
    [Call("services {big}", grows=True)],
    [Call("pick {big}")],
    [Call("watch {big} --once --format nginx --out-dir upstreams", grows=True)],
    [Call("explain {big}", grows=True)],
    [Call("doctor", grows=True)],
    [Call("validate {file}", grows=True)],
    [Call("reload", grows=True)],
    [
        Call(f"register {_EXTRA} ttl=1h --wait 20s"),
        Call("heartbeat extra-7001"),
        Call("set extra-7001 --meta track=canary"),
        Call("deregister extra-7001"),
    ],
    [Call("drain local-0 --hold 0"), Call("undrain local-0"), Call("wait local-0")],
    [Call("drain local-0 --hold 0 --min-healthy 0"), Call("undrain local-0")],
    [
        Call("split {big} track=canary 5%", grows=True),
        Call("rules {big}", grows=True),
        Call("split {big} --clear", grows=True),
    ],
    [Call("disable {big} {id}", grows=True), Call("enable {big} {id}", grows=True)],
    [Call(f"run {_EXTRA} none --hold 0 -- true")],
    [Call("lock /locks/stock --wait 20s -- true"), Call("lock /locks/stock --show")],
    [Call("elect /leaders/batch -- true")],
    [Call("id /ids/invoices")],
    [Call("queue add /queues/mail item"), Call("queue take /queues/mail")],
    [Call("config list shop", grows=True)],
    [
        Call("config set shop/extra value", grows=True),
        Call("config get shop/extra"),
        Call("config delete shop/extra"),
    ],
]
