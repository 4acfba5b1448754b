"""`tbus token issue`, or with --revoke, `tbus token revoke`."""

import sys

from tbus.common.cli import run

from .command import issue, revoke

if __name__ == "__main__":
    given = sys.argv
    sys.argv = [each.removeprefix("--revoke=") for each in given if each != "--revoke"]
    run(f"python -m {__package__}", issue if sys.argv == given else revoke)
