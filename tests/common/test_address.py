import pytest

from tbus.common.address import Address
from tbus.spec.protocols.tbus.urls import parse_address, parse_url


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("broker.example:1", "broker.example", 1),
        ("broker", "broker", 5035),
        (" 127.0.0.1:65535\n", "127.0.0.1", 65535),
        ("[::1]:6000", "::1", 6000),
        ("[::1]", "::1", 5035),
        ("::1", "::1", 5035),
        ("[fe80::1%eth0]:7", "fe80::1%eth0", 7),
        ("tbus://broker:6000", "broker", 6000),
        ("TBUS://[::1]:6000/", "::1", 6000),
    ],
)
def test_address_is_read_and_written_back_readably(text, host, port):
    address = parse_address(text)
    assert address == Address(host, port) == parse_address(str(address))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *[
            (text, "is not an address")
            for text in ("", ":5035", "tbus://", "a b", "a:1:2", "[a]:1")
        ],
        *[(text, "is not an address") for text in ("mqtt://a:1", "a:1/topic", "me@a", "[::1")],
        *[(f"a:{port}", "from 1 to 65535") for port in ("", "0", "65536", "-1", "x", "\u0661")],
        ("5035", "write localhost:PORT"),
    ],
)
def test_bad_address_gets_a_sentence_that_quotes_it(text, advice):
    with pytest.raises(ValueError, match=advice) as caught:
        parse_address(text)
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize(
    ("text", "port", "is_tls"),
    [("tbuss://a:1", 1, True), (" TBUSS://a", 7, True), ("tbus://a", 7, False), ("a:1", 1, False)],
)
def test_url_tells_whether_it_asks_for_tls(text, port, is_tls):
    assert parse_url(text, 7) == (Address("a", port), is_tls)


def test_caller_that_speaks_no_tls_is_not_handed_a_tls_address():
    with pytest.raises(ValueError, match="is not an address"):
        parse_address("tbuss://a:1")
