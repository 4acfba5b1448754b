import pytest

from tbus.common.text import printable, told_apart


def test_control_characters_are_spelled_out_and_letters_are_kept():
    assert printable("ž \x1b[2J\n\u202e\ud800") == r"ž \x1b[2J\n\u202e\ud800"


@pytest.mark.parametrize(
    "text",
    [
        "\U0001f469\u200d\U0001f52c",
        "\U0001f469\U0001f3fd\u200d\u2695\ufe0f",
        "\U0001f3f3\ufe0f\u200d\U0001f308",
        "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "1\ufe0f\u20e3 \xa9\ufe0f",
        "\U0001fa77",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "\u0915\u094d\u200d\u0937",
        "\u5c71\u7530\u3000\u845b\U000e0100",
        "\u05e9\u05dc\u05d5\u05dd e\u0301",
    ],
    ids=ascii,
)
def test_what_people_really_write_stays(text):
    assert printable(text) == text
    assert printable(f"{text}\n") == f"{text}\\n"


@pytest.mark.parametrize(
    "odd", "\u200d\u200c\u200b\u200f\u2066\u2028\xa0\xad\ufeff\ufe0f\u3164\u2800\ue000\U000e0061"
)
def test_what_hides_in_a_name_is_spelled_out(odd):
    assert printable(f"ad{odd}min") == f"ad{ascii(odd)[1:-1]}min"


def test_only_text_over_the_limit_is_cut_and_keeps_its_end():
    assert printable("abc", 3) == "abc"
    assert printable("abcd", 3) == "ab...d (4 characters)"
    assert printable("\n" * 3001 + "z", 6) == r"\n\n\n\n...\nz (3002 characters)"
    assert printable("abc", 2) == "ab... (3 characters)"


def test_names_that_would_look_the_same_spell_out_what_differs():
    for expected in (
        {"pump": "pump", "pump ": r"pump\x20", " pump": r"\x20pump"},
        {"a b": "a b", "a  b": r"a \x20b"},
        {"caf\xe9/1": r"caf\xe9/1", "cafe\u0301/1": r"cafe\u0301/1"},
        {"a\u200b": r"a\u200b", r"a\u200b": r"a\\u200b"},
        {"\u0639\u0644": "\u0639\u0644", "\u0639\u0644\u200c": "\u0639\u0644" + r"\u200c"},
        {"\u6771": "\u6771", "\u6771\u3000": "\u6771" + r"\u3000"},
        {"\u2764": "\u2764", "\u2764\ufe0f": "\u2764" + r"\ufe0f"},
    ):
        assert told_apart(expected) == expected


def test_names_that_look_different_stay_as_they_are():
    names = ["a b", "a\u3000b", "\u0645\u06cc\u200c\u0631", "\u0645\u06cc\u0631", "cafe\u0301"]
    names += ["\U0001f469\u200d\U0001f52c", "\U0001f469\U0001f52c"]
    assert list(told_apart(names).values()) == names
