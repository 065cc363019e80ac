"""What a new user tries first: the README's calls, then Swagger UI from top to bottom."""

import json
import re

import pytest

from app import examples
from tests.newcomer import check_readme_calls
from tests.servers import program
from tests.services import ROOT, make_service

# Swagger UI cannot fill in a file.
NEEDS_A_FILE = {"upload_dataset", "import_model"}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    with make_service(tmp_path_factory.mktemp("fresh")) as service:
        program("curl")
        check_readme_calls(service)
        yield service


def offered(holder):
    """The values that Swagger UI offers for a field or body."""
    if "examples" in holder:
        return [example["value"] for example in holder["examples"].values()]
    return [place["example"] for place in (holder, holder["schema"]) if "example" in place]


def click(service, method, path, operation):
    given = {"path": {}, "query": {}, "header": {}}
    for parameter in operation.get("parameters", ()):
        for value in offered(parameter)[:1]:
            given[parameter["in"]][parameter["name"]] = value
    options = {"params": given["query"], "headers": given["header"]}
    if "requestBody" in operation:
        options["json"] = offered(operation["requestBody"]["content"]["application/json"])[0]
    return service.http.request(method, path.format(**given["path"]), **options)


def test_after_the_readmes_calls_swaggers_examples_work_twice_and_touch_nothing_else(fresh):
    document = fresh.call("GET", "/openapi.json")
    sections = [tag["name"] for tag in document["tags"]]
    routes = [
        (method, path, operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if operation["operationId"] not in NEEDS_A_FILE
    ]
    routes.sort(key=lambda route: sections.index(route[2]["tags"][0]))
    before, mine = [fresh.call("GET", f"/v1/{kind}") for kind in ("models", "datasets")], []
    for route in routes * 2:
        if route[2]["operationId"] in ("cancel_job", "delete_job"):
            body = {"dataset": "coupons"}
            mine.append(fresh.call("POST", "/v1/models/coupons/scores", body))
        reply = click(fresh, *route)
        assert reply.is_success, f"{route[:2]}: {reply.text}"
        if reply.status_code == 202:
            assert reply.json()["status"] == "succeeded", reply.text
    assert before == [fresh.call("GET", f"/v1/{kind}") for kind in ("models", "datasets")]
    assert {fresh.wait(fresh.call("GET", f"/v1/jobs/{job['id']}"))["status"] for job in mine} == {
        "succeeded"
    }


def test_swagger_ui_loads_nothing_from_elsewhere(fresh):
    page = fresh.http.get("/docs").text
    assert "://" not in page
    for address in re.findall(r'(?:src|href)="([^"]+)"', page):
        assert fresh.http.get(address).is_success


def test_the_example_spec_is_that_of_the_simulation():
    assert json.loads((ROOT / "examples/coupons.json").read_text()) == examples.SPEC
