"""The reference is complete and current, and the manual's links hold. See also test_guide.py."""

import json
import re
import runpy
import urllib.request
from pathlib import Path

import pytest

import nearkin
from helpers import parsers_below, serving
from nearkin.cli import build_parser

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs/reference"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def read(page):
    return page.read_text("utf-8")


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", read(page), re.S)


def test_the_generated_pages_are_current():
    for page, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert read(page) == text, "Run `python docs/generate.py`."


def test_the_reference_has_every_flag():
    intro, *rest = re.split(r"^## (.*)", read(REFERENCE / "commands.md"), flags=re.M)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    for parser in parsers_below(build_parser()):
        named = re.findall(r"[` ](-[\w-]+)", intro + sections.get(parser.prog, ""))
        assert set(parser._option_string_actions) - set(named) == {"-h"}, parser.prog


def test_the_reference_has_every_route(enrolled):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serving(enrolled) as address, direct.open(f"{address}openapi.json") as answer:
        paths = json.load(answer)["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert served == set(re.findall(r"^\| `([A-Z]+ /.*?)`", read(REFERENCE / "routes.md"), re.M))


def test_the_reference_has_every_public_name():
    text = "".join(map(read, REFERENCE.glob("api*.md")))
    assert sorted(re.findall(r"^::: nearkin\.(\w+)", text, re.M)) == sorted(nearkin.__all__)


@pytest.mark.parametrize("page", ["parts.md", "clustering.md", "compression.md"])
def test_the_references_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples_in(REFERENCE / page)
    for example in examples_in(REFERENCE / page):
        exec(example, {})


def test_the_manual_names_only_flags_that_exist():
    parsers = parsers_below(build_parser())
    known = {flag for parser in parsers for flag in parser._option_string_actions}
    scripts = "".join(map(read, ROOT.glob("benchmarks/*.py")))
    known |= {*re.findall(r'"(--[\w-]+)"', scripts), "--gpus-per-task"}  # SLURM's
    for page in PAGES:
        assert set(re.findall(r"`(--[\w-]+)", read(page))) <= known, page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(file), re.M)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, target


def test_the_code_points_at_pages_that_exist():
    patterns = ("src/**/*.py", "src/**/*.toml", "benchmarks/*.py", "Makefile")
    for file in (each for pattern in patterns for each in ROOT.glob(pattern)):
        for page in re.findall(r"\bdocs/[\w/-]+\.md", read(file)):
            assert (ROOT / page).exists(), file
