"""The samples on the client's manual page."""

import re
import subprocess
import sys

from tests.conformance.running import ROOT
from tests.generators.python.generated import PATIENCE


def test_samples_print_what_they_say_with_the_standalone_copy_too(port, environment):
    page = (ROOT / "site/docs/manual/python-client.md").read_text("utf-8")
    samples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(samples) == 4
    for sample in samples:
        program = sample.replace("5035", str(port))
        for words in (["-c", program], ["-Sc", program.replace("tbus.client", "tbus_client")]):
            printed = subprocess.check_output(
                [sys.executable, *words], env=environment, text=True, timeout=PATIENCE
            )
            assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", program)
