import html
import io
import random
import re
import shutil
import string

import pytest
from PIL import Image, ImageStat
from playwright.sync_api import expect, sync_playwright

from tbus.conformance.suites.tbus.catalog import cases_of
from tbus.generators.tbus.site.commands import commands
from tbus.spec.protocols.tbus.extensions import all_rules
from tests.chromium import OFFLINE

pytestmark = pytest.mark.xdist_group("site")

PHONE = {"viewport": {"width": 390, "height": 800}}

# What is cut off, hidden behind a sideways scroll, covered by other text, or under 11 px.
HARD_TO_READ = """() => {
    const column = document.querySelector("article").getBoundingClientRect();
    const shown = (selector, root = document) => [...root.querySelectorAll(selector)]
        .map(each => [each, each.getBoundingClientRect()]).filter(([, box]) => box.width);
    const covers = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    const size = it => parseFloat(getComputedStyle(it).fontSize) * (it.getScreenCTM?.().a ?? 1);
    const cut = shown("article :is(td, th, img, .case-ids code, .diagram, .diagram *)").filter(
        ([each, box]) => box.left < column.left - 1 || box.right > column.right + 1
            || (each.matches("td, p") && each.scrollWidth > each.clientWidth + 1));
    const unclear = shown(".diagram").flatMap(([diagram]) => {
        const texts = shown("text, b, span, small, u", diagram);
        return texts.filter(([text, box]) => size(text) < 11
            || texts.some(([other, its]) => other != text && covers(box, its)));
    });
    return [...cut, ...unclear].map(([each]) => each.textContent.slice(0, 60));
}"""
# Runs the built search engine on the built index. Gives the hits of each query, best first.
SEARCH = """([engine, index, queries]) => {
    let receive, answer;
    new Function("addEventListener", "postMessage", engine)(
        (_, listener) => (receive = listener), message => (answer = message));
    receive({data: {type: 0, data: JSON.parse(index)}});
    return queries.map(data => {
        receive({data: {type: 2, data}});
        return answer.data.items.slice(0, 3).map(([best]) => best);
    });
}"""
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


@pytest.fixture(scope="module")
def search(browser, built):
    page = browser.new_page()
    [worker] = built.glob("assets/javascripts/workers/search.*.js")
    files = [worker.read_text("utf-8"), (built / "search/search_index.json").read_text("utf-8")]

    def search(queries):
        queries = list(queries)
        return dict(zip(queries, page.evaluate(SEARCH, [*files, queries]), strict=True))

    yield search
    page.close()


def first_places(search, queries):
    return {query: hits and hits[0]["location"] for query, hits in search(queries).items()}


def marked(hit):
    return [*map(html.unescape, re.findall("<mark>(.*?)</mark>", hit["title"] + hit["text"]))]


@pytest.mark.parametrize("is_served", [True, False], ids=["sub-path", "from-a-file"])
def test_the_search_box_finds_what_is_typed_or_pasted(new_page, built, served, is_served):
    page = new_page()
    page.goto(f"{served if is_served else built.as_uri()}/manual/fuzz.html")
    box = page.get_by_role("textbox", name="Search")
    box.press_sequentially("--certfile")
    expect(page.locator(".md-search-result mark").first).to_have_text("--certfile", timeout=15_000)
    box.fill("CONN-1:")
    first = page.locator(".md-search-result__link[href*='#']").first
    expect(first).to_have_attribute("href", re.compile("#conn-1$"))
    first.click()
    expect(page.locator("#conn-1")).to_be_in_viewport(timeout=15_000)


def test_on_a_phone_a_result_on_the_same_page_is_scrolled_to(new_page, built):
    page = new_page(is_mobile=True, has_touch=True, **PHONE)
    page.goto(f"{built.as_uri()}/manual/tls.html#tls-alone")
    page.locator(".md-header__button[for=__search]").click()
    page.locator(".md-search__input").fill("client certificates")
    page.wait_for_selector("body[data-md-scrolllock]", state="attached")
    page.locator(".md-search-result__link[href$='tls.html#client-certificates']").tap()
    page.wait_for_timeout(600)  # the theme would scroll back within this time
    expect(page.locator("#client-certificates")).to_be_in_viewport()
    expect(page.locator("#__search")).not_to_be_checked()


def test_search_finds_flags_and_names_as_they_are_typed(search):
    flags = {each.spelling.split()[0] for one in commands() for each in one.parameters}
    terms = {flag for flag in flags if flag.startswith("-")} | {
        *(
            "-h",
            "--help",
            "--token-file",
            "--no-store",
            "--priority",
            "--new-key",
            "--session-store",
        ),
        *("tbuss://", "retcp://", "$share/", "$SYS/store", "$memoryLimit", "$watch/", "a/#"),
        *("allow_plain_token", "std::string", "TBUS_TOKEN", "-DTBUS_TLS", "C++"),
    }
    found = {term: hits and marked(hits[0]) for term, hits in search(terms).items()}
    assert [term for term in terms if term.lower() not in map(str.lower, found[term])] == []


def test_search_puts_a_rule_first_for_its_id_and_for_its_cases(search):
    wanted = {}
    for rule in all_rules().values():
        *_, cases = cases_of(rule).values()
        wanted |= {rule.id.lower(): rule.page, cases[-1].id: rule.page}
    page = all_rules()["CONN-1"].page
    wanted |= dict.fromkeys(["CONN-1:", "(CONN-1)", "`CONN-1`,", "FAIL CONN-1 MUST"], page)
    assert first_places(search, wanted) == wanted


def test_search_puts_the_page_of_a_command_or_a_subject_first(search):
    wanted = {
        each.name: each.manual.replace(".md", ".html") for each in commands() if each.manual
    } | {
        "tbus-broker": "manual/run-a-broker.html",
        "--max-queued": "reference/commands.html#tbus-broker",
        "How do I run a broker?": "manual/run-a-broker.html",
        "TLS": "manual/tls.html",
        "CONNACK": "spec/packets/connack.html",
        "request that nobody answers": "spec/exchanges.html#a-request-that-nobody-answers",
        "TLS with auth": "manual/tls.html#tls-with-auth",
    }
    assert first_places(search, wanted) == wanted


def test_search_finds_the_known_part_of_a_word(search):
    wanted = {
        "--max-queued=8M": "--max-queued",
        "\N{EM DASH}max-queued": "--max-queued",
        "tbuss://example.org:1": "tbuss://",
        "$share/mine/x": "$share/",
        "flush()": "flush",
    }
    for query, hits in search(wanted).items():
        assert wanted[query] in marked(hits[0]), query


def test_no_query_breaks_the_search(search):
    dice = random.Random(0)
    odd = ["".join(dice.choices(string.punctuation + "a1 ", k=1 + n % 7)) for n in range(20)]
    nowhere = ["", " ", "zqzq", "👩\u200d🔬", "q" * 100_000]
    found = search([*odd, *nowhere, "__proto__", "İ", "title:x^2~", "a-" * 5000, "<img src=x> the"])
    assert [query for query in nowhere if found[query]] == []
    for hit in (hit for hits in found.values() for hit in hits):
        assert set(re.findall(r"</?(\w*)", hit["title"] + hit["text"])) <= {"p", "mark"}


def check_pages(page, built, names):
    for name in names:
        page.goto(f"{built.as_uri()}/{name}")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        assert page.evaluate(HARD_TO_READ) == [], name


def test_exchanges_layouts_and_tables_are_legible_on_a_phone(new_page, built):
    page = new_page(**PHONE)
    for name, kind in {
        "spec/exchanges.html": ".sequence",
        "spec/life-cycles.html": "svg.narrow",
        "spec/packets/publish.html": ".layout",
    }.items():
        check_pages(page, built, [name])
        expect(page.locator(kind).first).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1300])
def test_every_page_is_legible(new_page, built, width):
    names = sorted(path.relative_to(built) for path in built.rglob("*.html"))
    assert len(names) > 50
    check_pages(new_page(viewport={"width": width, "height": 800}), built, names)


@pytest.mark.slow
def test_no_picture_glares_in_dark_mode(new_page, built):
    page = new_page(color_scheme="dark", **PHONE)
    for name, count in {"figures.html": 3, "manual/check-a-broker.html": 1}.items():
        page.goto(f"{built.as_uri()}/{name}")
        pictures = page.locator("article img").all()
        assert len(pictures) >= count
        for each in pictures:
            shot = Image.open(io.BytesIO(each.screenshot())).convert("L")
            assert ImageStat.Stat(shot).mean[0] < 64, each.get_attribute("src")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_diagrams_follow_the_colour_scheme(new_page, served, scheme):
    page = new_page(color_scheme=scheme)
    page.goto(f"{served}/spec/life-cycles.html")
    paper = page.evaluate(BRIGHTNESS, ["body", "backgroundColor"])
    assert (paper > 0.5) == (scheme == "light")
    for selector in (".diagram text[font-weight]", ".diagram .state text:not([font-weight])"):
        assert abs(page.evaluate(BRIGHTNESS, [selector, "fill"]) - paper) > 0.5
    assert abs(page.evaluate(BRIGHTNESS, [".diagram .state path", "fill"]) - paper) < 0.2
