"""`tbus` itself: help, the way to its subcommands, and completion."""

import os
import shutil
import subprocess

import pytest

from tbus.command.table import SUBCOMMANDS
from tests.codec.test_start_up import SLOW, modules_after
from tests.conformance.running import BIN, serving
from tests.shared_files import CHECKOUT, unavailable


def test_alone_it_lists_every_subcommand_with_its_whole_summary(tbus):
    code, out, _ = tbus()
    assert code == 0
    for name, row in SUBCOMMANDS.items():
        assert f" {name} {row.summary}" in " ".join(out.split())


def test_a_mistyped_subcommand_gets_a_suggestion(tbus):
    code, _, err = tbus("confrom")
    assert (code, err.count("\n")) == (2, 1) and "Did you mean 'conform'" in err


@pytest.mark.parametrize(
    "words", ["--help", "pub --help", "token --help", "--complete fuzz --profile f"]
)
def test_help_and_completion_load_nothing_slow(words):
    loaded = modules_after("from tbus.command.main import main; main()", *words.split())
    assert "tbus.command.table" in loaded and not loaded & {
        *SLOW,
        "rich",
        "pydantic",
        "jwt",
        "tbus.client",
    }


def test_nothing_slow_is_loaded_before_a_subcommand_can_block_signals():
    assert not modules_after("import tbus.command.main") & {"typer", "argparse", "tbus.common"}


def test_a_failure_is_repeated_by_the_command_that_was_used(tbus):
    faulty = f"{BIN}/python {CHECKOUT}/tests/brokers/run.py plus-is-wildcard --port {{port}}"
    with serving(faulty) as address:
        code, out, _ = tbus("conform", address, "--only", "SUB-4/requests", PATH="/", COLUMNS="300")
    assert code == 1 and f"{BIN}/tbus conform {address} --only SUB-4/requests" in out


COMPLETIONS = {
    "tbus co": {"conform", "completion"},
    "tbus conform --profile ": {"full", "core"},
    "tbus sub localhost a --js": {"--json"},
    "tbus gen --out x --check wire": {"wireshark"},
    "tbus token key k --kind e": {"ed25519"},
}
# Each prints the candidates for the line in $LINE.
SCRIPTS = {
    "bash": """
        eval "$(tbus completion bash)"
        read -ra COMP_WORDS <<< "$LINE"
        [[ $LINE == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p tbus | sed -E 's/.*-F (\\S+).*/\\1/') tbus
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """
        compdef() { completer=$1 }
        _describe() { print -l -- ${${(P)2}%%:*} }
        eval "$(tbus completion zsh)"
        words=("${(@s: :)LINE}") CURRENT=$#words
        $completer
    """,
    "fish": 'tbus completion fish | source; complete --do-complete "$LINE" | cut -f1',
}


def completed(shell, line):
    if not shutil.which(shell):
        unavailable(f"{shell} is not installed")
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "LINE": line}
    command = [shell, "-c", SCRIPTS[shell]]
    return set(subprocess.check_output(command, env=environment, text=True, timeout=60).split())


@pytest.mark.parametrize("line", COMPLETIONS)
def test_bash_completes(line):
    assert completed("bash", line) == COMPLETIONS[line]


@pytest.mark.slow
@pytest.mark.parametrize("line", COMPLETIONS)
@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_complete(shell, line):
    assert completed(shell, line) == COMPLETIONS[line]


def test_help_is_a_word_too(tbus):
    code, out, _ = tbus("help", "pub")
    assert (code, out.startswith("usage: tbus pub")) == (0, True)
