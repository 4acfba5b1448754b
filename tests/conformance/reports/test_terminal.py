import sys
from dataclasses import replace
from pathlib import Path

from tbus.conformance.reports import terminal
from tests.conformance.reports import samples


def test_only_commands_are_wider_than_the_terminal(capsys, monkeypatch):
    report = samples.failing()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setenv("TERM", "xterm")
    terminal.show(report)
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if len(line) > 80 and "{port}" not in line] == []
    assert lines[-1] == report.conclusion


def test_a_failure_shows_its_rule_its_bytes_and_its_command(capsys):
    report = samples.failing()
    result = samples.breaches(report)[0]
    terminal.show(report)
    output = capsys.readouterr().out
    assert f"  Rerun     {result.rerun}\n" in output
    assert "`" in result.rule.text and "`" not in output
    words = " ".join(output.split())
    assert all(line.hex[:30] in words for line in result.trace.lines)
    assert f"Blocks {sum(bool(each.blocked_by) for each in report.results)} other cases" in words


def test_a_new_failure_is_shown_in_full_behind_many_known_ones(capsys):
    report = samples.failing()
    new = samples.breaches(report)[0]
    report.results = [replace(new, known=True, rerun="")] * 5 + [new]
    terminal.show(report)
    assert new.rerun in capsys.readouterr().out


def test_a_long_exchange_is_cut_to_its_end(capsys):
    report = samples.failing()
    result = samples.breaches(report)[0]
    lines = [
        result.trace.lines[-1]._replace(text=f"step {n}.", marked=False, near=False)
        for n in range(60)
    ]
    report.results = [replace(result, trace=replace(result.trace, lines=lines))]
    terminal.show(report)
    output = capsys.readouterr().out
    assert "step 59." in output and "step 0." not in output and "show more" in output


def test_hostile_text_stays_text(capsys):
    terminal.show(samples.hostile())
    output = capsys.readouterr().out
    assert output.replace("\n", "").isprintable()
    assert samples.MARKUP + samples.SPELLED_OUT in output


def test_it_makes_way_for_a_report_on_stdout(capfd):
    report = samples.failing()
    terminal.show(report, [Path("/dev/stdout")])
    output, errors = capfd.readouterr()
    assert output == "" and report.conclusion in errors
