"""Captures and results on an S3 server on loopback. It needs the `cluster-tests` extra."""

import subprocess
import time
from contextlib import suppress
from socket import create_connection

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tbus.conformance.transport.spawn import free_port
from tbus.spark import AnalysisError
from tbus.spark.job import result
from tbus.spark.job.result import TABLES, check_replaceable
from tests.conformance.running import BIN
from tests.spark.pipeline import analyzed, run_stages
from tests.spark.test_on_spark import ENV, run
from tests.spark.test_replacing import Failing, Killed, expected, files, visible, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]
# Nothing is to look for a region or for credentials anywhere else.
OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}


@pytest.fixture
def s3(monkeypatch, night):
    """A server with the sample in `lab/captures`: its URL, and a client."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    for name, value in (OFFLINE | keys | {"AWS_ENDPOINT_URL": url}).items():
        monkeypatch.setenv(name, value)
    words = BIN / "moto_server", "--host", "127.0.0.1", "--port", str(port)
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            client = fs.S3FileSystem(
                endpoint_override=url, region="us-east-1", allow_bucket_creation=True
            )
            client.create_dir("lab")
            fs.copy_files(str(night[0]), "lab/captures", destination_filesystem=client)
            yield url, client
        finally:
            server.kill()


def objects(client):
    infos = client.get_file_info(fs.FileSelector("lab/result", recursive=True))
    return {info.path: client.open_input_file(info.path).read() for info in infos if info.is_file}


def row_counts(client):
    return {name: len(pq.read_table(f"lab/result/{name}", filesystem=client)) for name in TABLES}


def test_a_result_is_written_replaced_and_kept(s3, night, tmp_path):
    client, out = s3[1], "s3a://lab/result"
    run_stages(["s3a://lab/captures"], out, flow_buckets=3, split_size=200_000)
    assert row_counts(client) == {name: len(vars(analyzed(night[0]))[name]) for name in TABLES}

    before = objects(client)
    (tmp_path / "empty").touch()
    with pytest.raises(AnalysisError, match="no readable capture"):
        run_stages([tmp_path / "empty"], out)
    assert objects(client) == before

    run_stages(["s3a://lab/capt*"], out, until=0)  # a window in which tables have no rows
    assert row_counts(client)["violations"] == row_counts(client)["packets"] == 0
    assert len(objects(client)) == len(TABLES) + 2


def test_the_command_follows_sparks_own_s3a_settings(s3, night, tmp_path):
    url, client = s3
    settings = {"endpoint": url, "access.key": "dummy", "secret.key": "hush"}
    flags = [f"--conf=spark.hadoop.fs.s3a.{name}={value}" for name, value in settings.items()]
    # Were the settings ignored, this would lead to a closed port, and not to AWS.
    env = ENV | OFFLINE | {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{free_port()}"}
    words = "tbus-analyze", "s3a://lab/captures", "--out", "s3a://lab/result", *flags
    done = run(*words, cwd=tmp_path, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    assert row_counts(client)["packets"] == len(analyzed(night[0]).packets)
    assert "hush" not in done.stdout and b"hush" not in b"".join(objects(client).values())


@pytest.mark.parametrize("failure", ["full", "kill"])
def test_a_replacement_that_fails_midway_leaves_a_whole_result(s3, monkeypatch, failure):
    store, outcomes = Failing(s3[1], failure, 1 << 30), []
    monkeypatch.setattr(result, "locate", lambda _: (store, "lab/result"))
    for at in (14, 21, 24, 26, 28):  # before the journal, among the copies, and behind them
        write(1)
        store.left = at
        with suppress(AnalysisError, Killed):
            write(2)
        store.left = 1 << 30
        check_replaceable("s3a://lab/result", overwrite=True)
        outcomes.append([expected(1), expected(2)].index(visible(files(store, "lab/result"))))
    assert (outcomes[0], outcomes[-1]) == (0, 1)
