import re
import tomllib

import pytest
from hypothesis import given

from tbus.spec import Dialect, DialectError, format_dialect, load_dialect
from tests.dialects import ALL_DIFFERENT, DEFAULT, dialects, write_dialect
from tests.shared_files import CHECKOUT

TEXT = format_dialect(ALL_DIFFERENT)


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "mine.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dialect(path)

    return load


@given(dialect=dialects())
def test_any_dialect_is_read_back_as_written(tmp_path_factory, dialect):
    assert load_dialect(write_dialect(dialect, tmp_path_factory.mktemp("dialect"))) == dialect


def test_manuals_example_is_the_default_and_has_every_key(load):
    manual = (CHECKOUT / "site/docs/manual/dialects.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert load(example) == DEFAULT
    assert tomllib.loads(format_dialect(DEFAULT)) == tomllib.loads(example)


def test_keys_left_out_keep_their_default(load):
    assert load("") == DEFAULT
    expected = Dialect(byte_order="little", property_ids=(("Topic", 3),))
    assert load('byte_order = "little"\n[property_ids]\nTopic = 3\nTimeout = 2') == expected


def test_notes_become_comments(load):
    text = format_dialect(ALL_DIFFERENT, {"byte_order": "seen", "Topic": "guessed"})
    assert 'byte_order = "little"  # seen\n' in text
    assert "Topic = 0x2B  # guessed\n" in text
    assert load(text) == ALL_DIFFERENT


SAVED_AS = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "utf-16-le": ("\ufeff" + TEXT.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + TEXT).encode("utf-16-be"),
    "stray-spaces": TEXT.replace("\n", " \t\xa0\n\u200b  "),
    "no-break-spaces": TEXT.replace(" = ", "\xa0=\xa0"),
    "no-last-newline": TEXT.rstrip(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_file_opens_the_same_however_it_was_saved(load, content):
    assert load(content) == ALL_DIFFERENT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('byteorder = "big"', "unknown key 'byteorder'; the nearest known one is 'byte_order'"),
        ("[properties_id]", "unknown key 'properties_id'; the nearest known one is 'property_ids'"),
        ("[property_ids]\npacket_id = 1", "'packet_id'; the nearest known one is 'PacketId'"),
        ("Timeout = 1", "'Timeout' belongs below the line [property_ids]"),
        ('[property_ids]\nbyte_order = "big"', "'byte_order' belongs above the line"),
        ("[property_ids]\nversion = 1", "'version' belongs above the line"),
        ("[property_ids]\nTopic = 2", "Timeout and Topic both have the id 0x02"),
        ("[property_ids]\nTopic = 1\nTimeout = 1", "Timeout and Topic both have the id 0x01"),
        ("[property_ids]\nTopic = 256", "the id of Topic must be a number from 0 to 255"),
        ("[property_ids]\nTopic = true", "the id of Topic must be a number from 0 to 255"),
        ('[property_ids]\nTopic = "0x01"', "without quotes, not '0x01'"),
        ("property_ids = 1", "property_ids must be a table"),
        ('byte_order = "middle"', 'byte_order must be "big" or "little", not \'middle\''),
        ('connect_properties = "false"', "must be true or false, without quotes"),
        ('destination_separator = ""', "must be a quoted text that is not empty"),
        ("version = 2", "version 2 is unknown"),
        ('version = "1"', "version must be a whole number, without quotes"),
        ("\nbyte_order = big", "is not valid TOML: Invalid value (at line 2"),
        (b"# \xe8", "is not UTF-8 text (see byte 2)"),
    ],
)
def test_mistake_gets_one_sentence_with_the_file_and_the_cause(load, content, cause):
    with pytest.raises(DialectError, match=r"\A.*mine\.toml.*" + re.escape(cause) + r".*\Z"):
        load(content)


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "Is a directory")])
def test_unreadable_file_gets_a_sentence(tmp_path, name, cause):
    with pytest.raises(DialectError, match=f"cannot read .*: {cause}"):
        load_dialect(tmp_path / name)
