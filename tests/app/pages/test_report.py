"""What a manager reads in a report, in a browser."""

import csv

import numpy as np
import polars as pl
from playwright.sync_api import expect
from scipy.special import expit

from tests.browser import overflows
from tests.decision_data import FOREST, campaign_model, sales_model
from tests.real_data import real_data
from tests.services import new_name

QUESTIONS = ["What works", "For whom", "What to do", "How far to trust it"]


def report_on(service, page, table, **spec):
    spec = {"outcome": "y", "treatment": "t", "features": [], "estimator": "dml"} | spec
    model = service.fit(name=new_name(), dataset=service.upload(table, name="orders"), **spec)[
        "model"
    ]
    page.goto(f"/v1/models/{model}/report")
    return model, page.locator("#verdict")


def test_the_home_page_leads_to_a_report_that_opens_with_four_answers(service, page):
    model, dataset = campaign_model(service)
    model = service.fit(**service.model(model)["spec"], name=new_name(), dataset=dataset)["model"]
    page.goto(f"/?q={model.partition('@')[0]}")
    page.locator("#models tr", has_text=model).get_by_text("Report").click()
    expect(page.locator("h2").first).to_contain_text("targeting may pay")
    expect(page.locator("#verdict h3")).to_have_text(QUESTIONS)
    expect(page.locator("#verdict")).to_contain_text("“coupon” raises “y” by")
    expect(page.locator("#verdict")).to_contain_text("rests on its word")
    expect(page.locator("h1 + p")).to_contain_text(
        f"{dataset}, of 6,000 rows · fitted on 4,500 rows"
    )
    for title in ("Effect by x1", "Spread of the effects", "Qini", "Calibration", "Overlap"):
        plot = page.locator("figure", has_text=title).locator("svg").first
        assert plot.bounding_box()["width"] > 250 and plot.locator("path").count() > 3
    expect(page.locator("#assumptions + ul")).to_contain_text("spillover")
    assert not overflows(page)
    page.get_by_role("link", name="Home").click()
    expect(page.locator("h1")).to_have_text("cate-service")


def test_on_hillstrom_it_says_which_mail_is_best_and_for_whom(service, page):
    features = [
        "recency",
        "history_segment",
        "history",
        "mens",
        "womens",
        "zip_code",
        "newbie",
        "channel",
    ]
    treatment = {"column": "segment", "control": "No E-Mail"}
    spec = {
        "outcome": "visit",
        "treatment": treatment,
        "features": features,
        "propensity": "randomized",
    }
    _, verdict = report_on(
        service, page, real_data("hillstrom.csv.gz"), **spec, estimator=FOREST | {"min_leaf": 200}
    )
    expect(verdict).to_contain_text("“Mens E-Mail” is best overall")
    women = verdict.locator("p", has_text="The effect of “Womens E-Mail”").inner_text()
    assert "largest where womens is 1" in women and "slight where womens is 0" in women
    assert "0.07" not in page.locator("table[aria-label='Average effects']").first.inner_text()
    page.set_viewport_size({"width": 390, "height": 800})
    assert not overflows(page)


def test_a_report_on_prices_has_the_elasticity_and_the_best_price(service, page):
    page.goto(f"/v1/models/{sales_model(service)}/report")
    verdict = page.locator("#verdict")
    for words in (
        "A 1% higher “price” lowers “units” by",
        "elasticity of −3.0",
        "Something unrecorded",
    ):
        expect(verdict).to_contain_text(words)
    assert "treated" not in page.locator("body").text_content()
    page.get_by_label("Cost of one unit").fill("1.2")
    page.get_by_role("button").click()
    best = verdict.locator("p", has_text="at a unit cost of 1.2").inner_text().split("price is ")[1]
    assert abs(float(best.split()[0]) - 1.8) < 0.15
    expect(page.locator("figure", has_text="Demand curve").locator("svg")).to_be_visible()


def test_only_a_policy_that_pays_makes_it_green(service, page):
    rng = np.random.default_rng(0)
    x, t = rng.random(2000), rng.integers(2, size=2000)
    table = {"x": x, "t": t, "y": t * (1 + x) + 0.5 * rng.normal(size=2000)}
    model, verdict = report_on(service, page, table, features=["x"], propensity="randomized")
    expect(verdict).to_have_class("verdict plain")
    expect(page.locator("table[aria-label=Coefficients]")).to_contain_text("intercept")
    policy = {"name": new_name(), "model": model}
    for cost, tone, words in (
        (3, "doubtful", "no policy is shown to pay"),
        (1, "good", "a policy pays"),
    ):
        service.run("/v1/policies", policy | {"costs": {"1": cost}})
        page.reload()
        expect(verdict).to_have_class(f"verdict {tone}")
        expect(verdict).to_contain_text(words)
        expect(verdict).not_to_contain_text("may pay")


def test_rising_demand_and_poor_overlap_are_doubted(service, page):
    rng = np.random.default_rng(0)
    x, price = rng.normal(size=3000), rng.uniform(1, 2, 3000)
    table = {
        "x": x,
        "price": price,
        "t": rng.random(3000) < expit(6 * x - 6),
        "y": 5 + price + rng.normal(size=3000),
    }
    _, verdict = report_on(service, page, table, treatment="price")
    expect(verdict).to_have_class("verdict doubtful")
    expect(verdict).to_contain_text("Demand seems to rise with the price")
    expect(verdict).not_to_contain_text("best price is")
    _, verdict = report_on(service, page, table, confounders=["x"], estimand="overlap")
    expect(verdict).to_have_class("verdict doubtful")
    expect(verdict).to_contain_text("almost never get one of the arms")


def test_long_labels_stay_whole_and_a_tree_shows_its_rules(service, page):
    rng = np.random.default_rng(0)
    stores, bands = (
        [f"Store number {k} of Region North" for k in range(12)],
        ["$100 - $200", "$200 - $350"],
    )
    store, band, t = (rng.integers(count, size=4000) for count in (12, 2, 2))
    table = pl.DataFrame({"store": np.array(stores)[store], "band": np.array(bands)[band], "t": t})
    table = table.with_columns(y=1e5 * (t * (band + 2 * (store < 3)) + rng.normal(size=4000)))
    report_on(
        service,
        page,
        table,
        features=["store", "band"],
        estimator="causal_tree",
        propensity="randomized",
    )
    drawn = " ".join(page.locator("svg text").all_text_contents())
    assert all(label in drawn for label in stores + bands)
    expect(page.get_by_label("The tree's rules")).to_contain_text("band is “$200 - $350”")
    for width in (1150, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert not overflows(page)
    page.emulate_media(media="print")
    expect(page.locator("nav")).to_be_hidden()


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
    for path, texts in [
        (f"/?q={model.partition('@')[0]}", [outcome]),
        (f"/v1/models/{model}/report", [feature, arm, *labels]),
    ]:
        page.goto(path)
        assert all(text in page.locator("body").text_content() for text in texts)
        assert page.locator("img, i, script:not([nonce])").count() == 0
    body = {"dataset": dataset, "policy": policy, "format": "csv"}
    result = service.run(f"/v1/models/{model}/scores", body)["result"]
    rows = list(csv.reader(service.http.get(result["url"]).text.splitlines()))
    assert not any(cell.startswith(("=", "@", "+")) for row in rows for cell in row)
    assert (rows[0][0], rows[1][0], rows[-1][0]) == ("'@id", "'=HYPERLINK(0)", "-7")
    assert f"'{arm}" in {row[1] for row in rows}
    assert [warning["code"] for warning in result["warnings"]] == ["text_escaped"]
