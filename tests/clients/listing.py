"""The catalog as tests see it. Its modules import each other as scripts, to start quickly."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

_RUN = [sys.executable, "-S", str(Path(__file__).with_name("run.py"))]
_LISTED = json.loads(subprocess.check_output([*_RUN, "--list"]))

RULE_OF = {name: rule for name, (rule, _) in _LISTED.items()}
FAULTS = {name: case for name, (_, case) in _LISTED.items() if case}
CORRECT = [name for name in _LISTED if name not in FAULTS]


def command_for(name):
    return f"exec {shlex.join([*_RUN, name])} {{host}} {{port}}"
