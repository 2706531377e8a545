import shutil

import pytest
from playwright.sync_api import sync_playwright

import nearkin
from helpers import TINY
from nearkin.data.sources import read_catalog
from nearkin.data.tables import write_table


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def pages(beetles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    table, records = folder / "table.csv", read_catalog(beetles)
    write_table(
        table, (r._replace(path=str(beetles / r.path), label=f"<b>x</b>{r.label}") for r in records)
    )
    nearkin.train(table, folder / "run", **TINY, steps=20, stop_after=10)
    nearkin.search(folder / "run", table, beetles / "beetle-0000", html=folder / "search.html")
    (folder / "run" / "report.html").unlink()
    table.unlink()  # a report needs only the run folder
    return {"report": nearkin.report(folder / "run"), "search": folder / "search.html"}


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize(
    ("name", "text"), [("report", "At step 10 of 20"), ("search", "is a match from")]
)
def test_pages_in_a_browser(name, text, width, browser, pages):
    page, problems = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda request: request.is_navigation_request() or problems.append(request.url)
    )
    page.goto(pages[name].as_uri())
    assert problems == []
    assert text in page.inner_text("body")
    assert "<b>x</b>beetle" in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") >= 36
    assert page.evaluate("[...document.images].every(i => i.naturalWidth)")
