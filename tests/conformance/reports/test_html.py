"""The page, in a real Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from tbus.codec.wire import Publish
from tbus.conformance.engine.outcome import Result, Verdict
from tbus.conformance.reports import html, pcap, terminal
from tbus.conformance.suites.tbus.harness.describe import describe
from tests.chromium import OFFLINE
from tests.conformance.reports import samples

pytestmark = pytest.mark.xdist_group("conformance-report")

DEAD_LINKS = """[...document.links].map(link => link.getAttribute("href")).filter(
    href => href[0] != "#" || !document.getElementById(decodeURIComponent(href.slice(1))))"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    samples.failing()  # its event loop cannot start inside Playwright's
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, which must ask for nothing else, log nothing and have no dead link."""
    path, incidents, pages = tmp_path / "report.html", [], []

    def visit(report, **options):
        html.write(report, path)
        pages.append(page := browser.new_page(offline=True, **options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(incident))
        page.on("request", lambda asked: asked.url == path.as_uri() or incidents.append(asked))
        page.goto(path.as_uri())
        assert page.evaluate(DEAD_LINKS) == []
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
        assert len(ids) == len(set(ids))
        return page

    yield visit
    for page in pages:
        page.close()
    assert incidents == []


def test_a_cell_leads_to_its_case_without_javascript(visit):
    report = samples.failing()
    page = visit(report, java_script_enabled=False)
    assert page.locator("h1").inner_text() == "FAIL\nThe broker breaks SUB-3 (full profile)."
    assert page.locator("a.cell").count() == len(report.results)
    page.locator("a.cell.pass").first.click()
    expect(page.locator("li:target")).to_be_visible()

    result = samples.breaches(report)[-1]
    page.locator(f"a.cell[href='#{result.case.id}']").click()
    failure = page.locator("div:target")
    expect(failure).to_be_visible()
    packets = [line for line in result.trace.lines if line.hex]
    for part in (result.expected, result.observed, result.rerun, pcap.display_filter(result)):
        assert part in failure.inner_text()
    assert failure.locator("samp").all_inner_texts() == [line.hex for line in packets]
    lifelines = failure.locator(".lifeline text").all_text_contents()
    assert set(lifelines) == {"broker", *(line.connection for line in packets)}
    arrows = failure.locator("svg :is(.sent, .received) text:last-child").all_text_contents()
    assert [arrow.split()[0].strip(",") for arrow in arrows] == [p.text.split()[0] for p in packets]


def test_what_did_not_fail_has_its_place(visit):
    report = samples.failing()
    page = visit(report)
    under_root = page.locator(".failure .links a").all_text_contents()
    assert under_root == [result.case.id for result in report.results if result.blocked_by]
    seen = [result.observed for result in report.results if result.verdict is Verdict.INFO]
    assert page.locator(".choices span").all_text_contents() == seen
    assert "--skip names it" in page.locator("#left-out").inner_text()
    assert "blocked" not in page.locator("#left-out").inner_text()


def test_a_passing_run_has_no_failures_section(visit):
    report = samples.failing()
    report.results = [result for result in report.results if result.verdict is Verdict.PASS]
    page = visit(samples.concluded(report))
    assert page.locator("h1 b").inner_text() == "PASS"
    assert page.locator("nav a").all_inner_texts() == ["Rules", "Run"]


def test_hostile_text_stays_text_and_fits_a_phone(visit):
    page = visit(samples.hostile(), viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.locator("script, img, [onerror]").count() == 0
    for place in ("title", "h1", ".target", ".note", ".got", "kbd", ".tail", "#left-out"):
        assert samples.MARKUP + samples.SPELLED_OUT in page.locator(place).first.text_content()
    assert r"topic='<script>\x1b[2J'" in page.locator(".exchange li code").last.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_text_that_cannot_mislead_stays_as_it_is(visit, capsys):
    report = samples.failing()
    report.target = report.stderr = samples.HARMLESS
    samples.breaches(report)[0].observed = describe(Publish(topic=samples.HARMLESS))
    page = visit(report)
    for place in (".target", ".got", ".tail"):
        assert samples.HARMLESS in page.locator(place).first.text_content()
    terminal.show(report)
    assert f"topic='{samples.HARMLESS}'" in capsys.readouterr().out


def test_a_large_run_makes_a_small_page(tmp_path):
    report = samples.failing()
    failed = samples.breaches(report)[0]
    passed = Result(case=failed.case, rule=failed.rule, verdict=Verdict.PASS)
    report.results = [
        replace(failed if n < 100 else passed, case=replace(failed.case, id=f"{failed.case.id}{n}"))
        for n in range(900)
    ]
    html.write(report, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 1_500_000
