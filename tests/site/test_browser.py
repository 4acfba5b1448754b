import json
import random
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.chromium import OFFLINE

pytestmark = pytest.mark.xdist_group("site")

# Each text of a diagram that leaves its picture or covers another.
MISPLACED_TEXT = """[...document.querySelectorAll(".diagram svg")].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map(t => [t, t.getBoundingClientRect()]);
    const covers = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    return texts.filter(([text, box]) => !box.width || box.left < frame.left - 1
        || box.right > frame.right + 1 || box.bottom > frame.bottom + 1
        || texts.some(([other, its]) => other != text && covers(box, its))
    ).map(([text]) => text.textContent)})"""
BRIGHTNESS = """([selector, property]) => {
    const colour = getComputedStyle(document.querySelector(selector))[property];
    return colour.match(/[\\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0)}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def new_page(browser, built, served):
    """A tab that must log no error, and load nothing that is missing or not the site's."""
    incidents, pages = [], []

    def guard(route):
        if route.request.url.startswith((served, built.as_uri())):
            route.continue_()
        else:
            incidents.append(route.request.url)
            route.abort()

    def new_page(**options):
        page = browser.new_page(**options)
        page.route("**", guard)
        page.on("console", lambda said: said.type == "error" and incidents.append(said.text))
        page.on("pageerror", incidents.append)
        page.on("response", lambda got: got.status >= 400 and incidents.append(got.url))
        pages.append(page)
        return page

    yield new_page
    for page in pages:
        page.close()
    assert incidents == []


@pytest.mark.parametrize("is_served", [True, False], ids=["sub-path", "from-a-file"])
def test_search_finds_a_rule_by_its_id(new_page, built, served, is_served):
    page = new_page()
    page.goto(f"{served if is_served else built.as_uri()}/manual/fuzz.html")
    for typed in ("MESH-10", "sub-3", "OP-4", "SHARE-2", "CONN-1"):
        page.get_by_role("textbox", name="Search").fill("")
        page.get_by_role("textbox", name="Search").press_sequentially(typed)
        first = page.locator(".md-search-result__link[href*='#']").first
        expect(first).to_have_attribute("href", re.compile(f"#{typed.lower()}$"), timeout=15_000)
        expect(first).to_contain_text(f"{typed.upper()} ")
    first.click()
    expect(page.locator("#conn-1")).to_be_in_viewport()


def test_search_neither_loses_nor_invents_a_number(new_page, built):
    page, dice = new_page(), random.Random(0)
    numbers = sorted({str(dice.randrange(10 ** dice.randint(1, 7))) for _ in range(10_000)})
    [worker] = built.glob("assets/javascripts/workers/search.*.js")
    page.add_script_tag(path=worker)
    kept = page.evaluate("words => lunr.TokenSet.fromArray(words).toArray()", numbers)
    assert set(kept) ^ set(numbers) == set()


@pytest.mark.slow
def test_every_page_fits_a_phone_and_its_diagrams_are_legible(new_page, built, served):
    page, diagrams = new_page(viewport={"width": 375, "height": 700}), 0
    # Each page would build the search index anew.
    nothing = json.loads((built / "search/search_index.json").read_bytes()) | {"docs": []}
    page.route("**/search_index.json", lambda route: route.fulfill(json=nothing))
    for path in sorted(built.rglob("*.html")):
        page.goto(f"{served}/{path.relative_to(built)}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        assert page.evaluate(MISPLACED_TEXT) == [], path
        diagrams += page.locator(".diagram svg").count()
    assert diagrams >= 13 + 2 + 7


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_diagrams_follow_the_colour_scheme(new_page, served, scheme):
    page = new_page(color_scheme=scheme)
    page.goto(f"{served}/spec/life-cycles.html")
    paper = page.evaluate(BRIGHTNESS, ["body", "backgroundColor"])
    assert (paper > 0.5) == (scheme == "light")
    for selector in (".diagram .strong", ".diagram .faint"):
        assert abs(page.evaluate(BRIGHTNESS, [selector, "fill"]) - paper) > 0.5
    assert abs(page.evaluate(BRIGHTNESS, [".diagram .state", "fill"]) - paper) < 0.2
