import pytest

from tests.browser import browser_page


@pytest.fixture
def page(service):
    """In a browser with no network. It must log no error."""
    with browser_page(service.url) as (opened, faults):
        yield opened
    assert not faults
