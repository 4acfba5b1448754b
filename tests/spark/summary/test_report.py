"""The page, in a real Chromium, and the terminal's lines."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tbus.spark.summary.report import render_report
from tbus.spark.summary.tally import Tally
from tbus.spark.summary.terminal import summary_lines
from tests.chromium import OFFLINE
from tests.spark.summary import samples
from tests.spark.summary.samples import Requests, summary_of, tally_of

pytestmark = pytest.mark.xdist_group("analysis-report")

DEAD_LINKS = "[...document.links].filter(link => !document.querySelector(link.hash)).length"
MARKUP = '"></title><script>alert(1)</script><img src=x>'
HOSTILE, SHOWN = MARKUP + "\x1b[2J\u202e\n" + "w" * 70_000, MARKUP + r"\x1b[2J\u202e\n"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, which must ask for nothing else, log nothing and have no dead link."""
    path, incidents, pages = tmp_path / "report.html", [], []

    def visit(summary, **options):
        path.write_text(render_report(summary), "utf-8")
        pages.append(page := browser.new_page(offline=True, **options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(incident))
        page.on("request", lambda asked: asked.url == path.as_uri() or incidents.append(asked))
        page.goto(path.as_uri())
        assert page.evaluate(DEAD_LINKS) == 0
        assert path.stat().st_size < 600_000
        return page

    yield visit
    for page in pages:
        page.close()
    assert incidents == []


def test_each_finding_is_told_and_marked_on_the_chart(visit):
    page = visit(samples.eventful())
    assert page.locator(".finding .badge").all_text_contents() == ["network", "service", "broker"]
    assert "Europe/Berlin" in page.locator("header").inner_text()
    chart = page.locator(".plot").first
    plot, stall = chart.locator(".tips rect"), chart.locator(".band.broker .cap").bounding_box()
    left, right = plot.first.bounding_box()["x"], plot.last.bounding_box()["x"]
    assert (stall["x"] - left) / (right - left) == pytest.approx(0.5, abs=0.02)
    assert "23:30" in chart.locator("text").all_text_contents()
    assert "frame 7" in page.locator("#violations").inner_text()


def test_hostile_text_stays_text_and_fits_a_phone(visit):
    summary = samples.eventful(HOSTILE)
    page = visit(summary, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert page.locator("script, img").count() == 0
    for section in ("findings", "requests", "traffic", "violations", "links", "input"):
        assert SHOWN in page.locator(f"#{section}").text_content()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    lines = summary_lines(summary, "out")
    assert sum(SHOWN in line for line in lines) == 2
    assert all(line.isprintable() and len(line) < 500 for line in lines)


def test_without_tbus_the_busiest_ports_are_named(visit):
    tally = Tally()
    tally.add_foreign("TLS", 5000)
    summary = summary_of(tally, busiest_ports=[(22, 3), (1883, 70)])
    page = visit(summary)
    assert page.locator("h1").inner_text() == "No TBus was found"
    assert page.locator("#ports td").all_inner_texts() == ["1883", "70", "22", "3"]
    assert summary_lines(summary, "out")[1:] == [
        "No TBus was found on port 5035.",
        "The busiest TCP ports: 1883 (70 segments), 22 (3 segments).",
        "If the broker listens on one of them, name it with --port.",
        "Not TBus: TLS (1 connection)",
        "Tables, summary.json and report.html are in out",
    ]


def test_one_packet_has_traffic_and_no_requests(visit):
    summary = summary_of(tally_of(packets=samples.packets({})), busiest_ports=[(5035, 1)])
    assert visit(summary).locator("h2").all_inner_texts() == [
        "Traffic",
        "Violations",
        "Lossy links",
    ]
    assert summary["busiest_ports"] == []


def test_requests_that_nobody_answered_have_no_latency(visit):
    requests = Requests(30)
    requests.outcome[:] = "timed_out"
    summary = summary_of(tally_of(requests=requests.table(), packets=samples.packets({})))
    assert visit(summary).locator("#requests figcaption b").all_inner_texts() == [
        "Requests per 30 s"
    ]
    assert "Requests: 30 timed out" in summary_lines(summary, "out")


def test_months_have_dates_on_the_axis(visit):
    table = Requests(seconds=100 * 86_400).table()
    page = visit(summary_of(tally_of(requests=table, packets=samples.packets_of(table))))
    assert page.locator("h1").inner_text() == "No slowdown stands out"
    assert "12 Dec" in page.locator(".plot").first.locator("text").all_text_contents()


def test_the_terminal_gets_a_short_summary():
    lines = summary_lines(samples.eventful(), "out")
    assert len(lines) <= 15
    assert lines[0].startswith("2 files, 90,003 frames, 2 connections, 40,004 packets")
    for start in ("Slow service: billing,", "Broker stall,", "Lossy link: stock,", "Violations:"):
        assert sum(line.startswith(start) for line in lines) == 1
