"""Swagger UI, as a newcomer clicks through it."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import authorize, browser_page
from tests.services import ADMIN_KEY, ROOT, new_name, refused, spec


def opened(page, operation):
    block = page.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").click()
    return block


def executed(block):
    block.get_by_role("button", name="Execute").click()
    status = block.locator(".live-responses-table tbody .response-col_status")
    return int(status.inner_text(timeout=60_000).split()[0])


def test_the_tour_runs_as_prefilled_and_leaves_nothing(service, page):
    page.goto("/")
    page.get_by_role("link", name="Swagger UI").click()
    page.locator(".opblock").first.wait_for()
    for name in page.locator(".opblock").evaluate_all("all => all.map(each => each.id)"):
        # Each click takes a second, and `test_newcomer` sends the examples of the rest.
        if not re.search("-(upload|import|v2|list|get)_|Health|Monitoring", name):
            operation = name.rpartition("-")[2]
            block = opened(page, operation)
            assert executed(block) < 300, block.inner_text()[-3000:]
            block.locator(".opblock-summary-control").click()
    assert (
        "swagger-tour"
        not in service.http.get("/v1/models").text + service.http.get("/v1/datasets").text
    )


def test_upload_shows_a_file_picker_first_each_time_that_it_is_opened(page):
    page.goto("/docs")
    for _ in range(2):
        block = opened(page, "upload_dataset")
        picker = block.locator("input[type=file]")
        assert (
            picker.bounding_box()["y"] < block.locator(".parameters-container").bounding_box()["y"]
        )
        expect(block.locator("textarea:not(.curl)")).to_have_count(0)
        picker.set_input_files(ROOT / "examples/coupons.csv")
        assert executed(block) == 201
        expect(block.locator(".live-responses-table")).to_contain_text('"rows": 3000')
        block.locator(".opblock-summary-control").click()


def test_a_tab_opened_before_there_were_keys_sends_one(service):
    with browser_page(service.url) as (page, _):
        page.goto("/docs")
        authorize(page, ADMIN_KEY)
        with page.expect_request("**/v1/estimators") as asked:
            executed(opened(page, "list_estimators"))
        assert asked.value.headers["authorization"] == f"Bearer {ADMIN_KEY}"


def test_every_field_parameter_and_route_says_what_it_means(service):
    document = service.call("GET", "/openapi.json")
    operations = [each for path in document["paths"].values() for each in path.values()]
    described = {each["operationId"]: each for each in operations}
    described |= {
        p["name"]: p
        for each in operations
        for p in each.get("parameters", ())
        if "description" not in p
    }
    for title, schema in document["components"]["schemas"].items():
        described |= {f"{title}.{name}": own for name, own in schema.get("properties", {}).items()}
    assert [name for name, each in described.items() if not each.get("description")] == []
    assert {"404", "422"} <= {*described["predict"]["responses"]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"estimator": "causal_forrest"},
            "estimator: There is no 'causal_forrest'. Did you mean 'causal_forest'?",
        ),
        (
            {"propensity": 0.5},
            'propensity: It cannot be 0.5. Give "randomized", or the probabilities by arm',
        ),
        ({"propensity": "randomised"}, "Did you mean 'randomized'?"),
        (
            {"holdout": 0.25},
            'holdout: It cannot be 0.25. Give an object, as in {"fraction": 0.25}.',
        ),
        ({"name": "my model"}, 'name: It cannot be "my model". Give up to 64 letters'),
        ({"confounder": ["age"]}, "confounder: Unknown field. Did you mean 'confounders'?"),
        (
            {"estimator": {"type": "causal_forest", "tres": 5}},
            "estimator.tres: Unknown field. Did you mean 'trees'?",
        ),
        ({"outcome": {"colum": "spend"}}, "outcome.colum: Unknown field. Did you mean 'column'?"),
        ({"features": "age"}, 'features: It cannot be "age". Give a list of columns'),
    ],
)
def test_a_slip_gets_a_sentence_and_an_example(service, change, words):
    detail = refused(service.http.post("/v1/models", json=spec(**change)), 422, words)["detail"]
    assert "Input" not in detail and "[" not in detail.partition(":")[0]


def test_a_budget_as_a_number_and_misspelt_names(service, quick_model):
    body = {"name": new_name(), "model": quick_model, "budget": 1000}
    refused(service.http.post("/v1/policies", json=body), 422, 'as in {"total": 1000}')
    name = quick_model.partition("@")[0]
    refused(service.http.get(f"/v1/models/{name}x"), 404, f"Did you mean '{name}'?")
    refused(service.http.get(f"/v1/models/{name}@prod"), 404, f"The newest is {quick_model}")
    refused(
        service.http.post("/v1/models", json=spec(dataset="cupons")), 404, "Did you mean 'coupons'?"
    )
