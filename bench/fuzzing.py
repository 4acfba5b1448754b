"""How well tbus-fuzz finds the catalog's faults, and whether it leaves correct brokers alone.

python -m bench.fuzzing faults [SECONDS [NAME ...]]    each MUST fault
python -m bench.fuzzing legal [SECONDS [NAME ...]]     each broker that keeps every MUST

JOBS=N runs N campaigns at once. SAMPLE=N takes N brokers, the same ones each time.
"""

import asyncio
import os
import random
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tbus.spec import RULES, Level
from tests.brokers import CATALOG
from tests.conformance.running import command_for
from tests.fuzz.campaigns import until_first_finding


def search(seconds, name):
    campaign = asyncio.run(until_first_finding(command_for(name), seconds))
    for finding in campaign.log.findings[:1]:
        steps = len(finding.failure.play.story)
        what = f"{finding.rule} {finding.failure.check}, {steps} steps, {finding.found_after:.0f} s"
        print(f"{name:44}{CATALOG[name].rule or '':9}{what}", flush=True)
        if finding.found_after <= seconds:
            return finding.rule, steps, finding.found_after
        return None
    flaky = f", {len(campaign.log.flaky)} flaky" * bool(campaign.log.flaky)
    print(
        f"{name:44}{CATALOG[name].rule or '':9}nothing in {campaign.scripts} scripts{flaky}",
        flush=True,
    )
    return None


def is_sought(entry):
    is_faulty = entry.kind in ("fault", "subtle")
    return is_faulty and RULES[entry.rule].level is Level.MUST


def is_legal(entry):
    return entry.kind not in ("fault", "subtle")


def main(mode, seconds=None, *names):
    wanted, usual_seconds = {"faults": (is_sought, 60), "legal": (is_legal, 60)}[mode]
    names = names or [name for name, entry in CATALOG.items() if wanted(entry)]
    if sample := os.environ.get("SAMPLE"):
        names = random.Random(1).sample(sorted(names), int(sample))
    with ProcessPoolExecutor(int(os.environ.get("JOBS", os.cpu_count()))) as pool:
        outcomes = pool.map(partial(search, float(seconds or usual_seconds)), names)
        found = {name: each for name, each in zip(names, outcomes, strict=True) if each}
    print(f"a finding on {len(found)} of {len(names)} brokers")
    if found and mode == "faults":
        rules, steps, times = zip(*found.values(), strict=True)
        same = sum(CATALOG[name].rule == rule for name, rule in zip(found, rules, strict=True))
        print(
            f"{same} of them under the catalog's rule; "
            f"medians: {statistics.median(steps)} steps, {statistics.median(times):.1f} s"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
