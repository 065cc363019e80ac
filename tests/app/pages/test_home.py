"""The home page, in a browser."""

from playwright.sync_api import expect

from tests.browser import overflows
from tests.services import SLOW, new_name, spec


def test_the_model_in_production_is_found_among_many(each_service, quick_model, service):
    """Without a browser, so that it runs on PostgreSQL too."""
    file, stem = service.http.get(f"/v1/models/{quick_model}/export").content, new_name()
    for name in [f"{stem}_used"] * 3 + [f"{stem}-{k}" for k in range(21)]:
        each_service.call("POST", f"/v1/models/import?name={name}", content=file)
    each_service.call("PUT", f"/v1/models/{stem}_used/aliases/{stem}live", {"version": 1})

    def listed(**query):
        text = each_service.http.get("/", params=query).raise_for_status().text
        return text.partition('id="models"')[2].partition("</table>")[0].split("<tr>")[2:]

    first, second = listed(q=stem.upper()), listed(q=stem, models=2)
    assert (len(first), len(second)) == (20, 2)
    assert f"{stem}_used@3" in first[0] and f"{stem}live → 1" in first[0]
    assert len(listed(q=f"{stem}live")) == len(listed(q=f"{stem}_")) == 1
    assert not listed(q="%") and not listed(q="\0")


def test_it_notices_a_job_that_starts_and_links_its_report(service, page):
    page.goto("/")
    page.get_by_label("Name or alias").fill("half typed")
    job = service.call("POST", "/v1/models", spec(estimator=SLOW))
    try:
        row = page.locator("#jobs tr", has_text=job["id"][:8])
        expect(row.locator("progress")).to_be_visible(timeout=20_000)
        expect(page.locator("h2").first).to_have_text("Running now")
    finally:
        service.call("POST", f"/v1/jobs/{job['id']}/cancel")
    model = service.fit(**spec())["model"]
    ended = page.locator("#ended tr", has_text=model)
    expect(ended).to_contain_text("succeeded", timeout=20_000)
    expect(page.locator("#ended tr", has_text=job["id"][:8])).to_contain_text("canceled")
    expect(page.get_by_label("Name or alias")).to_have_value("half typed")
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_text("Get a first model").click()
    assert not overflows(page)
    ended.get_by_text("Report").click()
    expect(page.locator("h1")).to_have_text("What coupon does to spend")
