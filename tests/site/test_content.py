import html
import importlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import unquote, urldefrag

import pytest

from tbus.command.table import SUBCOMMANDS
from tbus.common.errors import CannotDo
from tbus.conformance.reports.explain import explanation
from tbus.conformance.suites.tbus.catalog import suite_for
from tbus.conformance.suites.tbus.client.cases import CASES as CLIENT_CASES
from tbus.conformance.suites.tbus.specification import TBUS
from tbus.generators import manifest
from tbus.generators.site.builder import build_site
from tbus.generators.tbus.site.pages import generated_pages
from tbus.generators.vectors import vectors
from tbus.spec import RULES, Level
from tbus.spec.protocols.tbus.extensions import all_rules
from tbus.spec.protocols.tbus.protocol import tbus
from tests.brokers import CATALOG
from tests.codec import oracle
from tests.conformance.running import BIN, command_for, conform
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.shared_files import CHECKOUT, unavailable

pytestmark = pytest.mark.xdist_group("site")


def text_of(path):
    return html.unescape(re.sub("<[^>]*>", "", path.read_text()))


def test_no_link_or_anchor_is_dead_or_leaves_the_site(built):
    pages = {path: path.read_text() for path in built.rglob("*.html")}
    checked = 0
    for path, page in pages.items():
        for link in re.findall(r'<\w[^<>]* (?:href|src)="([^"]*)"', page):
            name, anchor = urldefrag(unquote(html.unescape(link)))
            if name.startswith("javascript:"):
                continue
            target = (path.parent / name).resolve() if name else path
            assert target.is_relative_to(built) and target.exists(), (path, link)
            assert not anchor or f'id="{anchor}"' in pages[target], (path, link)
            checked += 1
    assert checked > 2000


def test_each_rule_shows_what_explain_prints(built):
    pages = {path: path.read_text() for path in built.glob("spec/**/*.html")}
    for rule in all_rules().values():
        name, anchor = rule.page.split("#")
        entry = pages[built / name].partition(f'<h3 id="{anchor}">')[2].partition("<h3")[0]
        in_view, _, folded = (
            " ".join(html.unescape(re.sub("<[^>]*>", "", part)).split())
            for part in entry.partition("<details")
        )
        assert " ".join([rule.level, *rule.text.replace("`", "").split()]) in in_view
        assert not rule.why or f"Why: {rule.why.replace('`', '')}" in in_view
        printed = [
            line.strip()
            for line in explanation(rule.id, TBUS, suite_for)
            if line.startswith(f"  {rule.id}/")
        ]
        assert printed and in_view.endswith("Cases: " + ", ".join(printed)), rule.id
        assert all(each.split()[0] in folded for each in printed)


def test_each_choice_of_ours_has_its_reason(built):
    page = text_of(built / "spec/choices.html")
    for rule in RULES.values():
        is_ours = rule.level is Level.SHOULD or rule.has_inferred_part
        assert bool(rule.why) == is_ours or rule.level is Level.FREE, rule.id
        assert rule.why.replace("`", "") in page


def test_the_reference_has_every_flag_of_every_command(built):
    page = text_of(built / "reference/commands.html")
    names = re.findall(r"\n(tbus [a-z ]+)¶", page)
    assert {name.split()[1] for name in names} == SUBCOMMANDS.keys()
    for name in names:
        section = page.partition(f"\n{name}¶")[2].partition("¶")[0]
        shown = subprocess.check_output([BIN / "tbus", *name.split()[1:], "--help"], text=True)
        flags = set(re.findall(r"^  (--[\w-]+)", shown, re.MULTILINE))
        assert flags and flags <= set(re.findall(r"--[\w-]+", section)), name


def test_the_api_reference_has_every_public_name(built):
    page = (built / "reference/api.html").read_text()
    for module in ("client", "codec", "spec", "fuzz.strategies", "spark"):
        public = set(importlib.import_module(f"tbus.{module}").__all__) - {"__version__"}
        assert set(re.findall(rf'<h3 id="tbus\.{module}\.(\w+)"', page)) == public
    assert 'id="tbus.client.direct.Node.replies"' in page
    for name in ("codec.wire.Publish.topic", "codec.wire.CODEC", "client.TBusClient.connected"):
        assert f'id="tbus.{name}"' in page


@pytest.mark.parametrize("dialect", [DEFAULT, ALL_DIFFERENT], ids=["default", "all-different"])
def test_the_schema_agrees_with_every_vector(dialect):
    found = vectors(tbus(dialect))
    assert len({each["name"] for each in found}) == len(found)
    assert min(sum(kind in each for each in found) for kind in ("packet", "malformed")) > 50
    for vector in found:
        content = bytes.fromhex(vector["hex"])
        expected = (vector["packet"], len(content)) if "packet" in vector else None
        assert oracle.parse(content, dialect) == expected, vector


def test_the_vectors_can_be_downloaded(built):
    lines = (built / "spec/vectors.jsonl").read_text().splitlines()
    assert [*map(json.loads, lines)] == vectors(tbus(DEFAULT))


def test_pages_follow_the_dialect_and_keep_its_text_as_text():
    pages = generated_pages(tbus(replace(ALL_DIFFERENT, destination_separator="<q>|`\\N")))
    assert "| 300 | `2c 01` |" in pages["spec/encoding.md"]
    assert "| 300 | `82 2c` |" in pages["spec/encoding.md"]
    assert "10.0.0.1:5035&lt;q&gt;|`" in pages["spec/exchanges.md"]
    assert [name for name, page in pages.items() if "<q>" in page] == [
        "spec/dialects.md",
        "spec/dialect.toml",
    ]


def test_a_dead_link_stops_the_build():
    pages = {"index.md": "[gone](rules.md#sub-99)", "rules.md": "# Rules"}
    with pytest.raises(CannotDo, match="sub-99"):
        build_site(pages, {"site_name": "Links"})


def test_a_new_build_removes_only_the_old_builds_files(tmp_path):
    manifest.write(tmp_path, "site", {"a.html": b"1", "old.js": b"2", "edited.js": b"3"})
    (tmp_path / "CNAME").write_text("mine")
    (tmp_path / "edited.js").write_text("mine")
    assert manifest.write(tmp_path, "site", {"a.html": b"4"}) == ["a.html"]
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"a.html", "CNAME", "edited.js"}
    (tmp_path / "a.html").write_text("mine")
    for files, why in (({"a.html": b"5"}, "edited"), ({"CNAME": b"6"}, "not from tbus-gen")):
        with pytest.raises(CannotDo, match=why):
            manifest.write(tmp_path, "site", files)
    assert {path.read_text() for path in tmp_path.glob("[!.]*")} == {"mine"}


def test_a_failure_names_its_page(tmp_path, monkeypatch):
    monkeypatch.setenv("TBUS_SITE_URL", "https://example.org/tbus/")
    name = next(one.name for one in CATALOG.values() if (one.kind, one.rule) == ("fault", "SUB-4"))
    run = conform(tmp_path, "--spawn", command_for(name), "--only", "SUB-4")
    link = "https://example.org/tbus/spec/rules.html#sub-4"
    assert f"{link}, or tbus-conform --explain SUB-4" in run.out
    assert [rule["page"] for rule in run.report["rules"] if rule["id"] == "SUB-4"] == [link]


def test_explain():
    def explain(name):
        words = [BIN / "tbus-conform", "--explain", name]
        return subprocess.run(
            words, capture_output=True, text=True, env=os.environ | {"COLUMNS": "80"}
        )

    shown = " ".join(explain("conn-11").stdout.split())
    rule = RULES["CONN-11"]
    assert all(part in shown for part in (rule.text, rule.why, "SHOULD", rule.page, "CONN-11/"))
    assert explain(CLIENT_CASES[0].id).stdout.startswith(CLIENT_CASES[0].rule.id)
    unknown = explain("MESH-99")
    assert unknown.returncode == 2 and "the nearest is MESH-" in unknown.stderr


def test_workflows_pass_actionlint():
    path = f"{CHECKOUT}/build/tools/bin:{os.environ['PATH']}"
    if not (actionlint := shutil.which("actionlint", path=path)):
        unavailable("actionlint is not installed")
    manual = (CHECKOUT / "site/docs/manual/check-in-ci.md").read_text()
    [sample] = [
        block for block in re.findall(r"```yaml\n(.*?)```", manual, re.S) if "runs-on" in block
    ]
    for workflow in ((CHECKOUT / ".github/workflows/pages.yml").read_text(), sample):
        done = subprocess.run([actionlint, "-"], input=workflow, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
