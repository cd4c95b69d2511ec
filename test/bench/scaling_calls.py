"""Every route and command, and whether its work grows with the site.

The calls of a cycle are made in order, and leave things as they were. `{big}` is the service with
many instances, and `{id}`, `{address}` and `{port}` are one of them. `{other}` is a service of one
instance. `{lease}` is the last one granted, `{payload}` depends on the seed, and `{n}` is new each
time. `CHANGE` rewrites an instance in ZooKeeper, so that the next call finds no answer ready.
"""

from typing import NamedTuple


class Call(NamedTuple):
    text: str  # "METHOD PATH", or a command's arguments.
    grows: bool = False
    body: str | None = None
    statuses: tuple[int, ...] = (200, 201, 204)


_SERVICE = '{"name":"extra","port":7001,"metadata":{"a":"{payload}"},"checks":[{"ttl":"1h"}]}'
_CONSUL_SERVICE = '{"Name":"extra","Port":7001,"Meta":{"a":"{payload}"},"Check":{"TTL":"1h"}}'
_RULES = '{"split":{"metadata":{"track":"canary"},"percent":5}}'
_EXTRA = "--name extra --port 7001 --check"
_CHANGE, _CHANGE_BIG = Call("CHANGE {other}"), Call("CHANGE {big}", grows=True)

ROUTES = [
    [Call("GET /v1/services", grows=True)],
    [Call("GET /v1/services/{big}", grows=True)],
    [Call("GET /v1/services/{big}?all=true&order=id", grows=True)],
    [Call("GET /v1/services/{big}?meta.track=canary", grows=True)],
    [Call("GET /v1/pick/{big}")],
    [Call("GET /v1/pick/{big}?key=customer-{n}")],
    [Call("GET /v1/pick/{big}?exclude=127.0.0.1:1")],
    [Call("GET /v1/pick/{big}?meta.track=canary&zone=eu-west-1a&format=uri")],
    [Call("GET /v1/pick/{big}?failed={address}:{port}")],
    [Call("GET /v1/pick/nobody-{n}", statuses=(503,))],
    [_CHANGE, Call("GET /v1/pick/{big}"), Call("GET /v1/services/{other}")],
    [_CHANGE, Call("GET /v1/services", grows=True), Call("GET /v1/status")],
    [_CHANGE_BIG, Call("GET /v1/pick/{big}", grows=True)],
    [Call("GET /v1/events", grows=True)],
    [Call("GET /v1/events?service={other}")],
    [Call("GET /v1/explain/{big}", grows=True)],
    [Call("GET /v1/explain/local-0")],
    [Call("GET /v1/doctor", grows=True)],
    [Call("GET /v1/sd/prometheus", grows=True)],
    [Call("GET /v1/sd/prometheus?service={other}")],
    [Call("GET /metrics", grows=True)],
    [Call("GET /v1/status"), Call("GET /healthz"), Call("GET /readyz")],
    [Call("GET /v1/status/{big}", grows=True), Call("GET /v1/traffic")],
    [Call("GET /v1/status/{other}")],
    [Call("GET /"), Call("GET /ui/page.js"), Call("GET /v1/openapi.yaml")],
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
    [Call("PUT /v1/rules/{other}", body=_RULES), Call("DELETE /v1/rules/{other}")],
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
        Call("POST /v1/queues/queues/mail", body="{payload}"),
        Call("POST /v1/claims/queues/mail"),
        Call("POST /v1/leases/{lease}/ack"),
    ],
    [Call("GET /v1/config")],
    [Call("GET /v1/config/shop", grows=True)],
    [Call("GET /v1/config/shop?resolve=true&origins=true", grows=True)],
    [Call("GET /v1/config/shop?format=env", grows=True)],
    [
        # It waits until the agent shows the new key, and ZooKeeper can only list them all.
        Call("PUT /v1/config-values/shop/extra", grows=True, body="{payload}"),
        Call("GET /v1/config-values/shop/extra"),
        Call("DELETE /v1/config-values/shop/extra"),
    ],
]

MONITOR_ROUTES = [
    [_CHANGE, Call("GET /metrics", grows=True), Call("GET /v1/sd/prometheus", grows=True)],
    [Call("GET /healthz"), Call("GET /readyz")],
]

CONSUL_ROUTES = [
    [Call("GET /v1/health/service/{big}", grows=True)],
    [_CHANGE_BIG, Call("GET /v1/health/service/{big}?passing", grows=True)],
    [Call("GET /v1/health/service/{big}?tag=track=canary", grows=True)],
    [_CHANGE_BIG, Call("GET /v1/health/service/{big}?filter=Service.Port!=1", grows=True)],
    [Call("GET /v1/health/service/local-0?passing")],
    [_CHANGE, Call("GET /v1/health/service/{other}"), Call("GET /v1/catalog/service/{other}")],
    [Call("GET /v1/health/checks/{big}", grows=True)],
    [Call("GET /v1/catalog/service/{big}", grows=True)],
    [_CHANGE, Call("GET /v1/catalog/services", grows=True)],
    [_CHANGE, Call("GET /v1/catalog/nodes", grows=True)],
    [_CHANGE, Call("GET /v1/health/state/any", grows=True)],
    # The agent keeps no index by address, so these go through every instance.
    [_CHANGE, Call("GET /v1/catalog/node/{address}", grows=True)],
    [_CHANGE, Call("GET /v1/health/node/{address}", grows=True)],
    [Call("GET /v1/agent/services", grows=True), Call("GET /v1/agent/checks", grows=True)],
    [Call("GET /v1/agent/self"), Call("GET /v1/agent/members")],
    [Call("GET /v1/status/leader"), Call("GET /v1/status/peers")],
    [Call("GET /v1/coordinate/nodes"), Call("GET /v1/coordinate/datacenters")],
    [Call("GET /v1/catalog/datacenters"), Call("GET /v1/kv/key", statuses=(501,))],
    [
        Call("PUT /v1/agent/service/register", body=_CONSUL_SERVICE),
        Call("GET /v1/agent/service/extra"),
        Call("PUT /v1/agent/check/pass/service:extra"),
        Call("PUT /v1/agent/check/warn/service:extra"),
        Call("PUT /v1/agent/check/fail/service:extra"),
        Call("PUT /v1/agent/check/update/service:extra", body='{"Status":"passing"}'),
        Call("PUT /v1/agent/service/deregister/extra"),
    ],
    [
        Call("PUT /v1/agent/service/maintenance/local-0?enable=true"),
        Call("PUT /v1/agent/service/maintenance/local-0?enable=false"),
    ],
    [
        Call("PUT /v1/agent/maintenance?enable=true", grows=True),
        Call("PUT /v1/agent/maintenance?enable=false", grows=True),
    ],
]

QUESTIONS = [
    [Call("{big}.service.zk A", grows=True), Call("{big}.service.zk AAAA", grows=True)],
    [Call("{big}.service.zk SRV", grows=True), Call("_{big}._tcp.service.zk ANY", grows=True)],
    [_CHANGE, Call("{other}.service.zk A"), Call("_{other}._tcp.service.zk SRV")],
    [Call("8080-7f000001.addr.service.zk A"), Call("service.zk SOA"), Call("service.zk NS")],
    [_CHANGE, Call("nobody-{n}.service.zk A"), Call("_tcp.service.zk A")],
]
# By UDP, both sites' answers are cut to the same size.
UDP_QUESTIONS = [[call._replace(grows=False) for call in cycle] for cycle in QUESTIONS]

# A request's line, and then its headers.
PROXIED = [
    [Call("GET http://{big}/ | Host: {big}")],
    [Call("GET /{big}/ | Host: localhost")],
    [Call("GET / | Host: {big}")],
    [Call("GET / | Host: {big}.localhost"), Call("GET / | Host: {big}.service.zk")],
    [Call("CONNECT {big}:80")],
    [Call("HTTP/2 {big}")],
    [Call("GET / | Host: {big} | Zkside-Meta: track=canary | Zkside-Zone: eu-west-1a")],
    [Call("GET / | Host: {big} | Zkside-Key: customer-{n}")],
    [_CHANGE, Call("GET / | Host: {other}"), Call("GET / | Host: nobody-{n}", statuses=(503,))],
]

FORWARDED = [[Call("GET /")]]

LEFT_OUT = ["agent"]  # The start-* scenarios measure it.

COMMANDS = [
    [Call("status", grows=True)],
    [Call("services", grows=True)],
    [Call("services {big}", grows=True)],
    [Call("services {other}")],
    [Call("pick {big}")],
    [Call("version")],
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
    [Call("drain local-0 --hold 0 --min-healthy 1"), Call("undrain local-0")],
    [
        Call("split {big} track=canary 5%", grows=True),
        Call("rules {big}", grows=True),
        Call("split {big} --clear", grows=True),
    ],
    [Call("disable {big} {id}", grows=True), Call("enable {big} {id}", grows=True)],
    [Call("split {other} track=canary 5%"), Call("split {other} --clear"), Call("rules")],
    [Call("explain {other}")],
    [Call(f"run {_EXTRA} none --hold 0 -- true")],
    [Call("lock /locks/stock --wait 20s -- true"), Call("lock /locks/stock --show")],
    [Call("elect /leaders/batch -- true")],
    [Call("id /ids/invoices")],
    [Call("queue add /queues/mail {payload}"), Call("queue take /queues/mail")],
    [Call("config list shop", grows=True)],
    [Call("config watch shop --once", grows=True)],
    [
        Call("config set shop/extra {payload}", grows=True),
        Call("config get shop/extra"),
        Call("config delete shop/extra"),
    ],
]
