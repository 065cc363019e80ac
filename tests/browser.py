"""Headless Chromium that may reach only the service under test."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def browser_page(url):
    """A page, and a list that gathers its errors, dialogs and requests to anywhere else."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    faults = []

    def route(request):
        if request.request.url.startswith(url + "/"):
            return request.continue_()
        faults.append(f"asked for {request.request.url}")
        return request.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=url, viewport={"width": 1150, "height": 900})
        page.route("**/*", route)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page, faults
        browser.close()


def overflows(page):
    """The text of whatever reaches past the page's edge, or past that of its plot."""
    return page.evaluate("""() => {
        const beyond = (a, b) => a.left < b.left - 1 || a.right > b.right + 1
            || a.top < b.top - 1 || a.bottom > b.bottom + 1;
        const page = {left: 0, right: innerWidth, top: -1e9, bottom: 1e9};
        const parts = document.querySelectorAll("td, p, h1, h2, pre, input, svg text");
        return [...parts].filter(each => {
            const plot = each.closest("svg")?.getBoundingClientRect();
            const cut = !plot && each.scrollWidth > each.clientWidth + 1;
            return cut || beyond(each.getBoundingClientRect(), plot ?? page);
        }).map(each => each.textContent);
    }""")


def authorize(page, key):
    """Enter a key in Swagger UI."""
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(key)
    page.locator(".auth-container button.authorize").click()
    page.locator(".auth-container button.btn-done").click()
