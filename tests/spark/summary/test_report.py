"""The page, in a real Chromium, and the terminal's lines."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tbus.spark.protocols.tbus.rules.findings import MOST_PER_RULE
from tbus.spark.protocols.tbus.summary.report import render_report
from tbus.spark.protocols.tbus.summary.tally import Tally
from tbus.spark.protocols.tbus.summary.terminal import print_summary, summary_lines
from tbus.spec import RULES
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
    assert sum(SHOWN in line for line in lines) == 3
    assert all(line.isprintable() and len(line) < 600 for line in lines)


def test_without_tbus_the_busiest_ports_are_named(visit):
    tally = Tally()
    tally.add_other_protocol("TLS", 5000)
    summary = summary_of(tally, busiest_ports=[(22, 3), (1883, 70)])
    page = visit(summary)
    assert page.locator("h1").inner_text() == "No TBus was found"
    assert page.locator("#ports td").all_inner_texts() == ["1883", "70", "22", "3"]
    assert summary_lines(summary, "out") == [
        "No TBus was found.",
        "1 file, 9 frames, 0 connections, 0 packets, 0 requests, 0 violations",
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
    assert page.locator("h1").inner_text() == "No broken rule, and no slowdown stands out"
    assert "Jan 2024" in page.locator(".plot").first.locator("text").all_text_contents()


def test_the_terminal_gets_a_short_summary():
    lines = summary_lines(samples.eventful(), "out")
    assert len(lines) <= 15
    assert lines[1].startswith("2 files, 90,003 frames, 2 connections, 40,004 packets")
    for start in ("Slow service: billing,", "Broker stall,", "Lossy link: stock,", "Violations:"):
        assert sum(line.startswith(start) for line in lines) == 1


def healthy(**tables):
    table = Requests(300).table()
    return tally_of(**{"requests": table, "packets": samples.packets_of(table)} | tables)


def test_the_headline_leads_with_the_worst(visit, capsys, monkeypatch):
    whole, cut = {"path": "a", "frames": 9}, {"path": "b", "frames": 4, "error": "cut short"}
    broken = samples.violations(*[{"rule": "MSG-1"}] * 16)
    slow, failing = samples.three_incidents()[0].table(), Requests(300)
    failing.outcome[:2] = "failed"
    lossy = samples.connections({"connection": "c", "gaps": 2, "gap_bytes": 900})
    red, amber, green = "rgb(201, 37, 45)", "rgb(168, 101, 0)", "rgb(26, 127, 75)"
    page = visit(summary_of(Tally()))
    for tally, files, headline, colour in (
        (healthy(), [cut, cut], "All 2 files are damaged", red),
        (Tally(), [cut | {"frames": 0}], "The only file is damaged or unreadable", red),
        (Tally(), [whole | {"frames": 0}], "Nothing was captured", red),
        (tally_of(connections=lossy), [whole], "No TBus packet could be read", red),
        (healthy(), [whole, cut], "1 of 2 files is damaged", amber),
        (
            healthy(violations=broken),
            [whole, cut],
            "1 of 2 files is damaged; 16 MUST violations of MSG-1",
            red,
        ),
        (healthy(violations=broken, requests=slow), [whole], "16 MUST violations of MSG-1", red),
        (healthy(requests=slow), [whole], "3 findings on slow requests", amber),
        (healthy(requests=failing.table()), [whole], "2 of 300 requests failed", amber),
        (healthy(connections=lossy), [whole], "900 B in 2 gaps went uncaptured", amber),
        (healthy(), [whole], "No broken rule, and no slowdown stands out", green),
    ):
        summary = summary_of(tally, files)
        page.set_content(render_report(summary))
        assert page.locator("h1").inner_text() == headline
        assert page.locator("h1").evaluate("e => getComputedStyle(e).color") == colour
        assert page.evaluate(DEAD_LINKS) == 0
        assert cut not in files or "no broken rule" not in page.content()
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.delenv("NO_COLOR", raising=False)
        print_summary(summary, "out")
        code = {red: 31, amber: 33, green: 32}[colour]
        assert capsys.readouterr().out.startswith(f"\x1b[1;{code}m{headline}.")


def test_each_offender_is_named_under_the_rules_text(visit):
    broker = {"rule": "MSG-1", "offender_role": "broker", "offender": "10.0.0.1:5035"}
    violations = samples.violations(
        *({"client_id": "loop", "frame": frame} for frame in range(3, 503)),
        *({"client_id": f"late-{n}", "frame": 600 + n} for n in range(250)),
        broker | {"client_id": "reader"},
    )
    summary = summary_of(healthy(violations=violations))
    clients, brokers = visit(summary).locator(".rule").all()
    first, second = clients.locator(".offender").all_inner_texts()[:2]
    assert first.startswith("Client loop 500 times") and "frame 3 " in first
    assert second.startswith("Client late-0 once") and "frame 600 " in second
    assert "These are 200 of 251 offenders" in clients.inner_text()
    assert brokers.locator(".offender b").inner_text() == "Broker 10.0.0.1:5035"
    assert brokers.locator(".offender small").inner_text().endswith("the connection of reader")
    assert brokers.locator(".text").inner_text() == " ".join(
        RULES["MSG-1"].text.replace("`", "").split()
    )
    lines = "\n".join(summary_lines(summary, "out"))
    assert (
        "broker 10.0.0.1:5035 broke it once (frame 7 of a.pcap)" in lines and "reader" not in lines
    )
    assert (
        "client loop broke it 500 times (frame 3 of a.pcap)" in lines
        and "of 251 offenders" in lines
    )


def test_what_was_recognised_and_put_right_is_told_and_is_no_fault(visit):
    step = {"frame": 40, "time": samples.START // 1000, "seconds": -5.0, "kind": "step"}
    files = [
        {"path": "a.pcap", "frames": 60, "doubled_frames": 25, "clock_steps": [step]},
        {"path": "b.pcap", "frames": 40, "clock_steps": [step | {"kind": "offset"}]},
    ]
    connections = samples.connections(
        {"extensions": "auth,errors", "transport": "retcp", "retcp_resent": 3},
        {"extensions": "auth", "transport": "tcp"},
    )
    summary = summary_of(healthy(connections=connections), files, notes=["A note."])
    assert json.loads(json.dumps(summary)) == summary and summary["headline"]["severity"] == "ok"
    page = visit(summary)
    notes = page.locator("header .note").all_inner_texts()
    assert [note.split(". ")[0] for note in notes] == [
        "A note.",
        "Extensions in use: auth (2 connections), errors (1 connection).",
        "ReTCP carried 1 connection, with 3 frames sent again.",
        "Doubled frames: 25 of 100 (25%) repeat another captured frame",
        "Clock set back by 5 s at frame 40 of a.pcap, and 1 more clock change",
    ]
    assert set(notes) < set(summary_lines(summary, "out"))
    assert "5 s behind another file's" in page.locator("#input").inner_text()


def test_failed_requests_are_listed_by_topic():
    requests, tally = Requests(300), Tally()
    requests.outcome[np.flatnonzero(requests.responder == "stock")[:4]] = "failed"
    tally.merge(pickle.loads(pickle.dumps(healthy(requests=requests.table()))))
    summary = summary_of(tally)
    assert "Failed most: stock/get got HandlerFailed for 4 requests" in summary_lines(summary, "o")
    assert "<td>HandlerFailed</td><td>4</td>" in render_report(summary)


def test_a_count_that_may_have_been_capped_says_so():
    summary = summary_of(healthy(violations=samples.violations(*[{}] * MOST_PER_RULE)))
    lines = "\n".join(summary_lines(summary, "out"))
    assert lines.startswith("1,000 or more MUST violations") and "at least 1,000 times" in lines


def test_names_keep_their_order_their_length_and_their_differences(visit):
    hebrew, arabic = "\u05dc\u05e7\u05d5\u05d7", "\u062e\u0627\u062f\u0645"
    harmless = ["\U0001f469\u200d\U0001f52c", "\u0645\u06cc\u200c\u0631\u0648\u0645", "a\u3000b"]
    long = ["x" * 1500 + middle + "x" * 1500 + end for middle, end in ("aa", "ab", "ba")]
    ids = [*harmless, *long, "y" * 129 + "1", "y" * 129 + "2", "id", "id ", "id\u200b"]
    requests = Requests(300)
    requests.client[:], requests.responder[:] = hebrew, arabic
    tally = healthy(
        requests=requests.table(),
        connections=samples.connections(*({"client_id": each} for each in ids)),
        violations=samples.violations(*({"client_id": each} for each in harmless)),
    )
    summary = summary_of(tally)
    page = visit(summary, viewport={"width": 390, "height": 700})
    pair = page.locator("td small", has_text="→").first
    pair.evaluate("e => e.style.whiteSpace = 'nowrap'")
    requester, responder = (each.bounding_box() for each in pair.locator("bdi").all())
    assert requester["x"] < responder["x"]

    table = page.locator("#traffic .scroll").last
    shown = table.locator("bdi").all_inner_texts()
    assert len(set(shown)) == len(ids) and {*harmless, "id", r"id\x20", r"id\u200b"} < set(shown)
    cut = [re.fullmatch(r".+\.\.\..+(.) \((\d+) characters, \w+\)", each) for each in shown]
    assert sorted(" ".join(each.groups()) for each in cut if each) == [
        *("1 130", "2 130", "a 3002", "a 3002", "b 3002")
    ]
    assert all(each in "".join(summary_lines(summary, "out")) for each in harmless)

    assert table.evaluate("e => (e.scrollTo(9999, 0), e.scrollLeft)") > 0
    assert 0 < table.locator("td").first.bounding_box()["x"] < 20
