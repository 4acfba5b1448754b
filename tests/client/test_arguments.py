"""The dialect and the extensions that a client is given."""

import subprocess
import sys

import pytest

from tbus.client import InvalidTopic, NoResponder, TBusClient, decode_2_bytes, encode_var_len_int
from tbus.conformance.transport.spawn import free_port
from tests.conformance.running import REFERENCE, serving
from tests.dialects import ALL_DIFFERENT, write_dialect
from tests.generators.python.generated import PATIENCE, load


def test_dialect_reaches_plain_packets_extensions_sessions_and_the_command(tmp_path):
    path, retcp_port = write_dialect(ALL_DIFFERENT, tmp_path), free_port()
    flags = ["--extension", "errors,resilient", "--retcp-store", ":memory:"]
    with serving(REFERENCE, "--dialect", path, "--retcp-port", str(retcp_port), *flags) as address:
        url = f"retcp://127.0.0.1:{retcp_port}"
        with (
            TBusClient("service", url, dialect=ALL_DIFFERENT, session_store=":memory:") as service,
            TBusClient("caller", f"tbus://{address}", dialect=path, error_replies=True) as caller,
        ):
            service.subscribe("shout", bytes.upper)
            assert caller.request("shout", b"a" * 300) == b"A" * 300
            with pytest.raises(NoResponder):
                caller.request("nobody", b"", store=False)
            words = ["-m", "tbus.client", "request", address, "shout", "hi", "--dialect", path]
            assert subprocess.check_output([sys.executable, *words], timeout=PATIENCE) == b"HI"


def test_payload_helpers_take_a_dialect():
    assert encode_var_len_int(300, dialect=ALL_DIFFERENT) == b"\x82\x2c"
    assert decode_2_bytes(b"\x02\x01", dialect=ALL_DIFFERENT) == (258, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dialect": "no-such-file"}, "no-such-file"),
        ({"extensions": ["shard"]}, "the nearest is 'shared'"),
        ({"extensions": ["errors"], "token": "t"}, "needs 'auth'"),
        ({"extensions": "auth", "error_replies": True}, "needs 'errors'"),
        ({"extensions": [], "host": "retcp://127.0.0.1"}, "needs 'resilient'"),
    ],
)
def test_bad_choice_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        TBusClient("me", **options)


def test_filter_of_an_extension_that_was_left_out_is_refused(connect):
    client = connect(extensions=["shared"])
    client.subscribe("$share/g/a", print)
    with pytest.raises(InvalidTopic, match="needs 'operators'"):
        client.subscribe("$share/g/$AVG/a", print)


@pytest.mark.parametrize("options", [{"dialect": ALL_DIFFERENT}, {"extensions": []}])
def test_standalone_copy_takes_neither(options):
    with pytest.raises(ValueError, match="built in"):
        load().TBusClient("me", **options)
