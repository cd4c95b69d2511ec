"""A guarded drain of more services than one turn of the loop can count."""

from harness import spring_instance, wait_for_value
from harness.local import unchecked


def test_every_one_of_many_services_is_counted(zk, make_agent):
    *names, last = [f"service-{number:03}" for number in range(200)]
    zk.create_many((zk.path(name, "other"), spring_instance(name, "other")) for name in names)
    agent = make_agent(services=[unchecked(name, 7000) for name in [*names, last]])

    def registered():
        return agent.get("/v1/status").json["local"]["registered"]

    wait_for_value(registered, 200)
    assert f"{last} would be left with 0" in agent.put("/v1/drain?min_healthy=1").expect(409).text
    assert registered() == 200
    zk.put_instance(last, "other")
    agent.put("/v1/drain?min_healthy=1&timeout=20s").expect()
    assert registered() == 0
    assert zk.ids(names[0]) == zk.ids(last) == ["other"]
