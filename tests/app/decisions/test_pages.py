"""The home page, the report and Swagger UI, in a browser with no network."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import browser_page
from tests.decision_data import FOREST, campaign_model, sales_model
from tests.services import SLOW, new_name, spec


@pytest.fixture(scope="module")
def browser(service):
    with browser_page(service.url) as opened:
        yield opened


@pytest.fixture
def page(browser):
    page, faults = browser
    faults.clear()
    yield page
    assert not faults


def test_the_home_page_leads_to_a_report_that_opens_with_a_verdict(service, page):
    model, dataset = campaign_model(service)
    model = service.fit(**service.model(model)["spec"], name=new_name(), dataset=dataset)["model"]
    page.goto("/")
    page.locator("#models tr", has_text=model).get_by_text("Report").click()
    expect(page.locator("h2").first).to_contain_text("targeting may pay")
    expect(page.locator("#verdict")).to_contain_text("“coupon” raises “y” by")
    for title in ("Effect by x1", "Spread of the effects", "Qini", "Calibration", "Overlap"):
        plot = page.locator("figure", has_text=title).locator("svg").first
        assert plot.bounding_box()["width"] > 250 and plot.locator("path").count() > 3
    expect(page.locator("#assumptions + ul")).to_contain_text("spillover")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_home_page_follows_a_running_job(service, page):
    job = service.call("POST", "/v1/models", spec(estimator=SLOW))
    try:
        page.goto("/")
        row = page.locator("#jobs tr", has_text=job["id"][:8])
        assert float(row.locator("progress").get_attribute("value")) < 1
    finally:
        service.call("POST", f"/v1/jobs/{job['id']}/cancel")
    expect(row).to_contain_text("canceled", timeout=20_000)


def test_swagger_loads_offline_and_runs_a_request(page):
    page.goto("/")
    page.get_by_text("Swagger UI").click()
    operation = page.locator(".opblock-get", has=page.locator('[data-path="/v1/datasets"]'))
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text("coupons", timeout=20_000)


def test_a_report_on_prices_speaks_of_percent(service, page):
    page.goto(f"/v1/models/{sales_model(service)}/report")
    expect(page.locator("#verdict")).to_contain_text("A 1% higher “price” lowers “units” by")
    expect(page.locator("#verdict")).to_contain_text("Something unrecorded")


def test_names_and_labels_stay_text_in_pages_and_spreadsheets(service, page):
    rng = np.random.default_rng(0)
    feature, arm, outcome = "<img src=x onerror=alert(1)>", "=1+1 </svg>$\\frac{$", "{{7*7}}<b>"
    labels = ["$5 or $10", "</text><i>", "東京"]
    kind, treated = rng.integers(3, size=600), rng.integers(2, size=600)
    dataset = service.upload(
        {
            "@id": [f"=HYPERLINK({row})" for row in range(599)] + ["-7"],
            feature: np.array(labels)[kind],
            "t": np.array(["none", arm])[treated],
            outcome: 2 * kind * treated + rng.normal(size=600),
        }
    )
    model = service.fit(
        name=new_name(),
        dataset=dataset,
        outcome=outcome,
        treatment={"column": "t", "control": "none"},
        features=[feature],
        id_column="@id",
        estimator=FOREST,
    )["model"]
    policy = service.run("/v1/policies", {"name": new_name(), "model": model})["result"]["policy"]
    for path, texts in [("/", [outcome]), (f"/v1/models/{model}/report", [feature, arm, *labels])]:
        page.goto(path)
        assert all(text in page.locator("body").text_content() for text in texts)
        assert page.locator("img, i, script").count() == 0
    body = {"dataset": dataset, "policy": policy, "format": "csv"}
    result = service.run(f"/v1/models/{model}/scores", body)["result"]
    rows = list(csv.reader(service.http.get(result["url"]).text.splitlines()))
    assert not any(cell.startswith(("=", "@", "+")) for row in rows for cell in row)
    assert (rows[0][0], rows[1][0], rows[-1][0]) == ("'@id", "'=HYPERLINK(0)", "-7")
    assert f"'{arm}" in {row[1] for row in rows}
    assert [warning["code"] for warning in result["warnings"]] == ["text_escaped"]
