"""The real tbus-sample with thinner traffic, and the real tbus-analyze without Java."""

import contextlib
import sys
from functools import partial
from unittest.mock import patch


def sample():
    from tbus.spark.protocols.tbus.sample import cli, corpus

    with patch.object(corpus, "write_sample", partial(corpus.write_sample, pace=0.06)):
        cli.main()


def analyze():
    from tbus.spark import cli
    from tbus.spark.generic import analysis as generic
    from tbus.spark.job import progress, session
    from tbus.spark.protocols.tbus import analysis
    from tests.spark.pipeline import run_as, run_stages

    def in_process(spark, paths, out, *, overwrite, zone, protocol=None, **options):
        if protocol:
            return run_as(protocol, [each.path for each in paths], out)
        given = {name: value for name, value in options.items() if value is not None}
        return run_stages(paths, out, **given)

    with (
        patch.object(session, "start_session", lambda *_: contextlib.nullcontext()),
        patch.object(progress, "showing_progress", contextlib.nullcontext),
        patch.object(analysis, "analyze", in_process),
        patch.object(generic, "analyze", in_process),
    ):
        cli.main()


if __name__ == "__main__":
    {"sample": sample, "analyze": analyze}[sys.argv.pop(1)]()
