import json

import numpy as np
import pytest
from PIL import Image

import nearkin
from helpers import TINY
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table


@pytest.fixture(scope="module")
def pages(beetles, trained, compressed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    table, records = folder / "table.csv", read_catalog(beetles)
    write_table(
        table, (r._replace(path=str(beetles / r.path), label=f"<b>x</b>{r.label}") for r in records)
    )
    nearkin.train(table, folder / "run", **TINY, steps=20, stop_after=10)
    nearkin.search(folder / "run", table, beetles / "beetle-0000", html=folder / "search.html")
    nearkin.train(table, folder / "free", **TINY, steps=4, method="cluster", holdout=0)
    nearkin.audit(trained, table, folder / "audit", against=beetles)
    (folder / "run" / "report.html").unlink()
    table.unlink()  # a report needs only the run folder
    return {
        "report": nearkin.report(folder / "run"),
        "label-free": folder / "free/report.html",
        "compression": compressed / "report.html",
        "search": folder / "search.html",
        "audit": folder / "audit/report.html",
    }


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report", "At step 10 of 20"),
        ("label-free", "quality was not measured"),
        ("compression", "smaller than float32"),
        ("search", "is a match from"),
        ("audit", "240 leaks"),
    ],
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
    assert name == "compression" or "<b>x</b>beetle" in page.inner_text("body")
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") >= 24
    assert page.evaluate("[...document.images].every(i => i.naturalWidth)")


def test_a_page_of_noise_stays_under_five_megabytes(trained, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    (tmp_path / "t.csv").write_text("path,label\n" + f"a.png,{'<' * 5000}\n" * 200)
    nearkin.search(trained, tmp_path / "t.csv", tmp_path / "t.csv", html=tmp_path / "page.html")
    assert 1e6 < (tmp_path / "page.html").stat().st_size < 5e6


def test_the_report_leads_with_one_figure_its_mistakes_and_a_command(trained, beetles):
    page = nearkin.report(trained).read_text("utf-8")
    examples, expected = (
        json.loads((trained / name).read_text()) for name in ("examples.json", "verdict.json")
    )
    rows = expected["breakdowns"]["photos"]
    failed = round(sum(row["queries"] * (1 - row["recall_at_1"]) for row in rows))
    assert examples["mistakes"]["failed"] == failed > 0
    for query, first, *others in examples["worst"]:
        assert first["label"] != query["label"] in [card["label"] for card in others]
    parts = [
        f"right for {expected['recall_at_1']:.0%} of new photos",
        f"{failed} of {examples['mistakes']['queries']} searches",
        f"nearkin gallery add known/ {beetles} --model {trained}",
        "Mean average precision",
    ]
    assert sorted(parts, key=page.index) == parts
