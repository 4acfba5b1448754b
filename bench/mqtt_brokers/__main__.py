"""Runs the MQTT suite on brokers that others wrote, each on loopback, and prints a table.

    make mqtt-brokers [ARGS='NAME ...']

Each broker has its default settings. Its reports go to build/mqtt-brokers/NAME.{txt,json,html}.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

HERE, BUILD = "bench/mqtt_brokers", "build/mqtt-brokers"
# The command that starts each, and one that prints its version.
BROKERS = {
    "mosquitto": ("mosquitto -p {port}", "mosquitto -h"),
    "amqtt": (
        f"{BUILD}/venv/bin/python {HERE}/run_amqtt.py {{port}}",
        f"{BUILD}/venv/bin/python -c 'import amqtt; print(amqtt.__version__)'",
    ),
    "aedes": (
        f"cd {BUILD} && node --input-type=module - {{port}} < ../../{HERE}/run_aedes.mjs",
        f"grep '\"version\"' {BUILD}/node_modules/aedes/package.json",
    ),
    "nats-server": (
        f'MQTT_PORT={{port}} nats-server --config {HERE}/nats.conf --store_dir "$XDG_STATE_HOME"',
        "nats-server --version",
    ),
}


def judge(name):
    command, asks_version = BROKERS[name]
    printed = subprocess.run(asks_version, shell=True, capture_output=True, text=True)
    if not (version := re.search(r"\d+\.\d+\.\d+", printed.stdout)):
        sys.exit(f"{name} is not installed: run make mqtt-brokers")
    stem = f"{BUILD}/{name}"
    words = [Path(sys.executable).with_name("tbus-conform"), "--protocol", "mqtt"]
    words += ["--spawn", command, "--json", f"{stem}.json", "--html", f"{stem}.html"]
    with open(f"{stem}.txt", "w") as text:
        subprocess.run(words, stdout=text)
    return version[0], json.loads(Path(f"{stem}.json").read_text())


def main(names):
    if unknown := set(names) - set(BROKERS):
        sys.exit(f"there is no broker {min(unknown)}; choose from {', '.join(BROKERS)}")
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"
    print("| broker | version | passed | failed | skipped | seconds | statements that it breaks |")
    print("|---|---|---|---|---|---|---|")
    is_complete = True
    for name in names or BROKERS:
        version, report = judge(name)
        counts = [report["summary"][verdict] for verdict in ("pass", "fail", "skip")]
        broken = [
            it["id"].removeprefix("MQTT-") for it in report["rules"] if it["verdict"] == "fail"
        ]
        cells = [name, version, *counts, round(report["seconds"]), ", ".join(broken)]
        print("|", " | ".join(map(str, cells)), "|", report["unfinished"], flush=True)
        is_complete &= not report["unfinished"]
    return 0 if is_complete else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
