"""The served description. The harness also holds every reply in every test against it."""

import json
import re

import jsonschema
import pytest

from harness.cache import REPOSITORY
from harness.contract import check_reply, description, resolved

ROUTE_ROW = re.compile(r'\{\s*"([A-Z]+)",\s*"(/[^"]*)",\s*ACCESS_(\w+),')


def described():
    for path, item in resolved(description()["paths"]).items():
        for method, operation in item.items():
            if method != "parameters":
                parameters = item.get("parameters", []) + operation.get("parameters", [])
                yield method.upper(), path, parameters, "security" in operation


def test_the_description_is_served(agent):
    served = agent.get("/v1/openapi.yaml").expect(200)
    assert served.body == (REPOSITORY / "api/openapi.yaml").read_bytes()


def test_it_has_exactly_the_routes_of_the_table_with_their_access():
    sources = "".join(path.read_text() for path in (REPOSITORY / "api/http").glob("routes/*.c"))
    table = {(verb, path, access == "TRUSTED") for verb, path, access in ROUTE_ROW.findall(sources)}
    assert {(verb, path, trusted) for verb, path, _, trusted in described()} == table


def test_each_route_takes_exactly_the_parameters_described(agent):
    for method, path, parameters, _ in described():
        places = {each["name"] for each in parameters if each["in"] == "path"}
        assert places == set(re.findall(r"\{(\w+)\}", path))

        target = re.sub(r"\{\w+\}", "x", path) + "?not-a-parameter-of-any-route=1"
        detail = agent.request(method, target, unix=True).expect(400).json["detail"]
        taken = set(detail.partition("this route takes ")[2].split(", ")) - {"none"}
        query = {each["name"] for each in parameters if each["in"] == "query"}
        assert {name.removesuffix(".KEY") for name in taken} == query, (method, path)


def test_it_lists_every_error_code():
    header = (REPOSITORY / "include/zkside/base/error.h").read_text()
    codes = description()["components"]["schemas"]["Problem"]["properties"]["code"]["enum"]
    assert codes == re.findall(r'X\(ERROR_\w+, "(\w+)"', header)


def test_its_schemas_are_valid():
    for schema in resolved(description()["components"]["schemas"]).values():
        jsonschema.Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("change", [{"stale": "no"}, {"extra": 1}, {"instances": [{"id": "a"}]}])
def test_a_reply_that_strays_from_it_is_caught(agent, change):
    body = json.dumps(agent.get("/v1/services/a").json | change).encode()
    with pytest.raises(jsonschema.ValidationError):
        check_reply("GET", "/v1/services/a", 200, "application/json", body)
