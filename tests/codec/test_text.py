from tbus.codec.text import printable


def test_control_characters_are_spelled_out_and_letters_are_kept():
    assert printable("ž \x1b[2J\n\u202e\ud800") == r"ž \x1b[2J\n\u202e\ud800"


def test_only_text_over_the_limit_is_cut():
    assert printable("abc", 3) == "abc"
    assert printable("abcd", 3) == "abc... (4 characters)"
