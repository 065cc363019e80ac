"""What a new user tries first: the README's calls, then Swagger UI from top to bottom."""

import json
import re

import pytest

from app import examples
from tests.newcomer import check_readme_calls
from tests.servers import program
from tests.services import ROOT, make_service

# Swagger UI cannot fill in a file.
NEEDS_A_FILE = {"import_model"}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    with make_service(tmp_path_factory.mktemp("fresh")) as service:
        yield service


def offered(holder):
    """The values that Swagger UI offers for a field or body."""
    if "examples" in holder:
        return [example["value"] for example in holder["examples"].values()]
    return [place["example"] for place in (holder, holder["schema"]) if "example" in place]


def clicks(service, method, path, operation):
    given = {"path": {}, "query": {}, "header": {}}
    for parameter in operation.get("parameters", ()):
        for value in offered(parameter)[:1]:
            given[parameter["in"]][parameter["name"]] = value
    bodies = [None]
    if "requestBody" in operation:
        media, content = next(iter(operation["requestBody"]["content"].items()))
        bodies = [body if isinstance(body, str) else json.dumps(body) for body in offered(content)]
        given["header"]["Content-Type"] = media
    assert bodies, f"{method} {path} has no example"
    options = {"params": given["query"], "headers": given["header"]}
    url = path.format(**given["path"])
    return [service.http.request(method, url, content=body, **options) for body in bodies]


def test_swaggers_examples_work_from_top_to_bottom(fresh):
    document = fresh.call("GET", "/openapi.json")
    sections = [tag["name"] for tag in document["tags"]]
    routes = [
        (method, path, operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if operation["operationId"] not in NEEDS_A_FILE
    ]
    for route in sorted(routes, key=lambda route: sections.index(route[2]["tags"][0])):
        for reply in clicks(fresh, *route):
            assert reply.is_success, f"{route[:2]}: {reply.text}"
            if reply.status_code == 202:
                assert reply.json()["status"] == "succeeded", reply.text
    assert [model["name"] for model in fresh.call("GET", "/v1/models")["items"]] == ["demand"]


def test_swagger_ui_loads_nothing_from_elsewhere(fresh):
    page = fresh.http.get("/docs").text
    assert "://" not in page
    for address in re.findall(r'(?:src|href)="([^"]+)"', page):
        assert fresh.http.get(address).is_success


def test_the_readmes_calls_find_the_effect(fresh):
    program("curl")
    check_readme_calls(fresh)


def test_the_example_spec_is_the_one_that_swagger_shows():
    assert json.loads((ROOT / "examples/coupons.json").read_text()) == examples.SPEC
