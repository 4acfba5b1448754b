"""How the suite and the fuzzer judge brokers that were written without sight of them.

    python -m bench.blind suite|fuzz [BROKER[:NAME | :legal | :faults | :set-N] ...]

Each folder here is one broker. Its broker.toml says how to build and run it, and lists the faults
and the legal variants that `--fault NAME` switches on. Both tools run with `--spawn` and default
settings. To save time, a campaign ends at its first finding, and a fault gets a whole run of the
suite only if the cases of its own rule miss it.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tbus.conformance.suites.tbus.broker import CASES
from tbus.spec.protocols.tbus.extensions import all_rules

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build" / "blind"
BIN = Path(sys.executable).parent
CAMPAIGN_SECONDS = 60


class Subject(NamedTuple):
    broker: str
    name: str
    rule: str  # that it breaks; empty if it is legal
    command: str


def subjects(wanted):
    broker, _, choice = wanted.partition(":")
    source, out = HERE / broker, BUILD / broker
    facts = tomllib.loads((source / "broker.toml").read_text())
    out.mkdir(parents=True, exist_ok=True)
    places = {"SRC": str(source), "OUT": str(out)}
    subprocess.run(facts["build"], shell=True, check=True, cwd=source, env=os.environ | places)
    run = facts["run"]
    for name, path in places.items():
        run = run.replace(f"${name}", path)
    for entry in ({"name": "plain"}, *facts["variant"], *facts["fault"]):
        name, rule = entry["name"], entry.get("rule", "")
        if choice in (
            "",
            name,
            "faults" if rule else "legal",
            f"set-{entry.get('set', 1)}" * bool(rule),
        ):
            flag = f" --fault {name}" * (name != "plain")
            yield Subject(broker, name, rule, f"{run}{flag} --port {{port}}")


def judge(subject):
    """The rules that are named, and whether the run fails."""
    # How far a repetition goes depends on the rest of the run, so those are left to the whole one.
    own = [case.id for case in CASES if case.rule.id == subject.rule and not case.repeats]
    named, fails = conform(subject, "--only", ",".join(own)) if own else (set(), False)
    return (named, fails) if named - {"no-verdict"} else conform(subject)


def conform(subject, *flags):
    path = BUILD / subject.broker / f"{subject.name}.json"
    words = [BIN / "tbus-conform", "--spawn", subject.command, "--json", path, *flags]
    with path.with_suffix(".txt").open("w") as log:
        code = subprocess.run(words, stdout=log, stderr=log, check=False).returncode
    report = json.loads(path.read_text())
    named = {case["rule"] for case in report["cases"] if case["verdict"] in ("fail", "warn")}
    named |= {"crash"} if report["objections"] else set()
    return named | ({"no-verdict"} if code == 2 else set()), code == 1


def fuzz(subject):
    with tempfile.TemporaryDirectory() as out:
        words = [BIN / "tbus-fuzz", "--spawn", subject.command, "--out", out]
        words += ["--seconds", str(CAMPAIGN_SECONDS), "--strict"]
        log = (BUILD / subject.broker / f"{subject.name}.fuzz.txt").open("w")
        with log, subprocess.Popen(words, stdout=log, stderr=log) as campaign:
            findings = Path(out, "findings")
            while campaign.poll() is None and not any(findings.glob("*.json")):
                time.sleep(0.2)
            campaign.send_signal(signal.SIGINT)
        named = {json.loads(each.read_text())["rule"] for each in findings.glob("*.json")}
        return named, any(all_rules()[rule].level == "MUST" for rule in named)


def measure(tool, subject):
    started = time.monotonic()
    named, fails = tool(subject)
    if subject.rule:
        outcome = "missed" if named <= {"no-verdict"} else "caught" if fails else "warned"
    else:
        outcome = "ACCUSED" if named else "passed"
    label = f"{subject.broker}:{subject.name}"
    seconds = time.monotonic() - started
    print(f"{outcome:8}{label:48}{subject.rule:9}{seconds:4.0f} s ", *sorted(named), flush=True)
    return outcome


def main(tool, *wanted):
    everything = sorted(path.parent.name for path in HERE.glob("*/broker.toml"))
    chosen = [subject for each in wanted or everything for subject in subjects(each)]
    with ThreadPoolExecutor(int(os.environ.get("JOBS", 1))) as pool:
        outcomes = Counter(pool.map(partial(measure, {"suite": judge, "fuzz": fuzz}[tool]), chosen))
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    return "ACCUSED" in outcomes


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
