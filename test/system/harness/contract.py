"""Holds the agent's real replies against api/openapi.yaml."""

import functools
import json
import re
from typing import Any

import jsonschema
import yaml

from .cache import REPOSITORY

_SAMPLE_SIZE = 20  # Of a long array only this many items are checked, since that is slow.


@functools.cache
def description() -> Any:
    text = (REPOSITORY / "api/openapi.yaml").read_text()
    return yaml.load(text, yaml.CSafeLoader)


def resolved(node: Any) -> Any:
    """A copy with no references, in which an object may have only the members described."""
    if isinstance(node, list):
        return [resolved(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        target = functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], description())
        return resolved(target)
    closed = {"additionalProperties": False} if node.get("type") == "object" else {}
    return closed | {key: resolved(value) for key, value in node.items()}


@functools.cache
def _operations() -> list[tuple[str, re.Pattern[str], Any]]:
    def pattern(path: str) -> re.Pattern[str]:
        with_slashes = re.sub(r"\{(name|path|app)\}", ".+", path)
        return re.compile(re.sub(r"\{\w+\}", "[^/]+", with_slashes))

    return [
        (method.upper(), pattern(path), resolved(operation["responses"]))
        for path, item in description()["paths"].items()
        for method, operation in item.items()
        if method != "parameters"
    ]


def _sampled(value: Any) -> Any:
    if isinstance(value, list):
        return [_sampled(item) for item in value[:_SAMPLE_SIZE]]
    if isinstance(value, dict):
        return {key: _sampled(item) for key, item in value.items()}
    return value


def check_reply(method: str, target: str, status: int, media_type: str, body: bytes) -> None:
    """Fail unless the description allows this answer to this request."""
    wanted, path = method.replace("HEAD", "GET"), target.partition("?")[0]
    matches = [
        each for verb, form, each in _operations() if verb == wanted and form.fullmatch(path)
    ]
    if matches:
        response = matches[0].get("default" if status >= 400 else str(status))
    else:
        response = resolved(description()["components"]["responses"]["Problem"])
    assert response, f"{method} {target} is not described as answering {status}"
    if not body:
        return
    content = response.get("content", {})
    assert media_type in content, f"{method} {target} is not described as answering {media_type}"
    if media_type.endswith("json"):
        validator = jsonschema.Draft202012Validator(content[media_type]["schema"])
        validator.validate(_sampled(json.loads(body)))
