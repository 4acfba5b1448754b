"""How the whole suite judges every broker of the catalog, and how long it takes.

    python -m bench.verdicts [KIND | NAME ...]

The tests select only a faulty broker's own rule. Here every case runs, which also shows how many
other rules one fault drags along.
"""

import statistics
import sys

from tests.brokers import CATALOG
from tests.conformance.running import breaches, command_for, judge_all

BATCH = 16


def main(names):
    entries = [each for each in CATALOG.values() if not names or {each.name, each.kind} & names]
    wrong, seconds, other_rules = [], [], []
    for start in range(0, len(entries), BATCH):
        batch = entries[start : start + BATCH]
        reports = judge_all(
            {each.name: (command_for(each.name), None) for each in batch}, at_once=4
        )
        for entry in batch:
            report = reports[entry.name]
            found = breaches(report).values()
            rules = {
                rule for rule, verdict, *_ in found if entry.kind != "lax" or verdict == "fail"
            }
            is_faulty = entry.kind in ("fault", "subtle")
            if entry.rule not in rules if is_faulty else rules or report.exit_code:
                wrong.append(entry.name)
            if is_faulty:
                other_rules.append(len(rules - {entry.rule}))
            seconds.append(report.seconds)
            name = f"{entry.name} ({entry.rule or entry.kind})"
            print(f"{name:56}{report.seconds:4.0f} s  {' '.join(sorted(rules))}", flush=True)
    print(f"{len(entries) - len(wrong)} of {len(entries)} judged rightly; wrong: {wrong}")
    print(f"seconds a run: median {statistics.median(seconds):.0f}, most {max(seconds):.0f}")
    if other_rules:
        print(
            f"other rules a fault: median {statistics.median(other_rules)}, most {max(other_rules)}"
        )
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(set(sys.argv[1:])))
