import json
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tbus.codec.decode.cli import decode
from tbus.common.errors import CannotDo
from tbus.common.version import VERSION
from tests.dialects import ALL_DIFFERENT, write_dialect
from tests.shared_files import read_vectors, unavailable

COMMAND = Path(sys.executable).with_name("tbus-decode")
PINGREQ, PINGRESP = {"type": "PINGREQ"}, {"type": "PINGRESP"}
# Output is buffered for a user, and errors then surface at other places.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def run(*arguments, stdin=b"", redirect="", stdout=subprocess.PIPE):
    """The exit code, standard output and standard error."""
    done = subprocess.run(
        ["sh", "-c", f'exec "$@" {redirect}', "sh", COMMAND, *arguments],
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=ENVIRONMENT,
        timeout=60,
    )
    return done.returncode, (done.stdout or b"").decode(), done.stderr.decode()


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def lines_of(vectors):
    return "".join(vector["hex"] + "\n" for vector in vectors).encode()


def test_each_valid_vector_prints_its_packet():
    vectors = read_vectors("packet")
    code, output, errors = run("-", stdin=lines_of(vectors))
    assert (code, records(output), errors) == (0, [vector["packet"] for vector in vectors], "")


def test_each_malformed_vector_prints_why_and_later_lines_are_still_read():
    vectors = read_vectors("malformed")
    code, output, errors = run("-", stdin=lines_of(vectors) + b"c000")
    *rejections, last = records(output)
    assert (code, last, errors) == (1, PINGREQ, "")
    assert [set(each) for each in rejections] == [{"malformed", "offset", "field"}] * len(vectors)


def test_argument_is_decoded_up_to_its_first_malformed_packet():
    code, output, _ = run("c000", "300301ff00", "d000")
    rejection = {"malformed": "bad UTF-8", "offset": 5, "field": "topic"}
    assert (code, records(output)) == (1, [PINGREQ, rejection])


def test_dialect_file_is_used(tmp_path):
    code, output, _ = run("--dialect", write_dialect(ALL_DIFFERENT, tmp_path), "80050100000174")
    subscribe = {"type": "SUBSCRIBE", "packet_id": 1, "topic_filter": "t"}
    assert (code, records(output)) == (0, [subscribe])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_input_may_have_a_bom_crlf_and_stray_spaces(encoding):
    code, output, _ = run("-", stdin=" c000 \r\n\r\n\td000".encode(encoding))
    assert (code, records(output)) == (0, [PINGREQ, PINGRESP])


@pytest.mark.parametrize(
    "text",
    [
        *["C000D000", "c0 00  d0 00", "c0:00:d0:00", "C0-00-D0-00", "0xc000d000"],
        *[r"\xc0\x00\xd0\x00", "0xc0, 0x0, 0xd0, 0x0,", "0xc00x000xd00x00"],
    ],
)
def test_hex_is_read_as_other_tools_write_it(text, capsys):
    assert decode([text]) == 0
    assert records(capsys.readouterr().out) == [PINGREQ, PINGRESP]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c0zz", "it holds 'z'"),
        ("c0\x1b", r"it holds '\\x1b'"),
        ("- c000", "it holds '-'"),
        ("c00", "half a byte in 'c00'"),
        ("c0 0 0", "half a byte in '0'"),
        (" ", "no hex digits"),
    ],
)
def test_bad_hex_is_never_guessed_at(text, cause):
    with pytest.raises(CannotDo, match=cause):
        decode([text])


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ([], {}, "Missing argument"),
        (["--dialekt", "x"], {}, "--dialect"),
        (["--dialect", "no-such.toml", "c000"], {}, "cannot read no-such.toml"),
        (["-"], {"stdin": b"\n\xff\n"}, "line 2 is not hex"),
        (["-"], {"redirect": "<&-"}, "cannot read standard input"),
        (["-"], {"redirect": "0>/dev/null"}, "cannot read standard input"),
    ],
)
def test_job_that_cannot_be_done_gets_exit_2_and_one_sentence(arguments, options, cause):
    code, output, errors = run(*arguments, **options)
    [sentence] = errors.splitlines()
    assert (code, output) == (2, "")
    assert sentence.startswith("tbus-decode: ")
    assert cause in sentence


@pytest.mark.parametrize("argument", ["c000", "--version", "--help"])
def test_reader_that_left_gets_a_quiet_exit_2(argument):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        assert run(argument, stdout=pipe) == (2, "", "")


def test_full_disk_gets_exit_2_and_one_sentence():
    if not os.path.exists("/dev/full"):
        unavailable("there is no /dev/full")
    sentence = "tbus-decode: cannot write the results: No space left on device.\n"
    assert run("c000", redirect=">/dev/full") == (2, "", sentence)


def test_exit_code_holds_with_an_output_closed():
    assert run("c000", redirect=">&-") == (0, "", "")
    assert run("zz", redirect="2>&-") == (2, "", "")


def test_line_is_answered_before_the_input_ends():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "-"], env=ENVIRONMENT, bufsize=0, **pipes) as process:
        process.stdin.write(b"c000\n")
        assert select.select([process.stdout], [], [], 60)[0]
        assert json.loads(process.stdout.readline()) == PINGREQ


def test_version_is_the_toolkits():
    assert run("--version") == (0, f"tbus {VERSION}\n", "")
