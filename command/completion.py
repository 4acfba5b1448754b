"""Shell completion. A shell's script runs `tbus --complete WORD...`, and offers what that prints.

Typer's own completion loads Rich and Pydantic at each key press, and so takes twice as long.
"""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from typer import Argument, Context
from typer.main import get_command

from tbus.common import cli

from .table import SUBCOMMANDS

# Where there is no candidate, each offers the names of files.
_SCRIPTS = {
    "bash": r"""_tbus() {
    local IFS=$'\n'
    COMPREPLY=($("${1/#\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
    COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
}
complete -o default -F _tbus tbus""",
    "zsh": r"""_tbus() {
    local -a found=(${(f)"$(${~words[1]} --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    found=(${${found%$'\t'}/$'\t'/:})
    if (($#found)); then _describe tbus found; else _files; fi
}
compdef _tbus tbus""",
    "fish": r"""function _tbus
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    $words[1] --complete $words[2..] "$word" 2>/dev/null | string match -e \t
    or __fish_complete_path "$word"
end
complete -c tbus -f -a '(_tbus)'""",
}


def completion(
    shell: Annotated[
        Literal["bash", "zsh", "fish"], Argument(metavar="SHELL", help="bash, zsh or fish.")
    ],
    version: cli.VersionOption = False,
) -> None:
    """Print the script with which a shell completes subcommands, flags and their choices.

    In bash or zsh, load it with `eval "$(tbus completion SHELL)"`. In fish, pipe it to `source`.
    """
    print(_SCRIPTS[shell])


def complete(words: list[str]) -> None:
    """Print each candidate for the last word, a tab, and what it means."""
    *before, begun = words or [""]
    # Bash makes three words of --flag=value.
    before, begun = [each for each in before if each != "="], begun.removeprefix("=")
    if not before:
        found = {name: row.summary for name, row in SUBCOMMANDS.items()}
        found |= dict.fromkeys(["--help", "--version"] if begun else [], "")
    elif row := SUBCOMMANDS.get(before[0]):
        command = get_command(cli.application(resolve_name(row.function)))
        found = _candidates(command, before[1:], begun)
    else:
        found = {}
    for word, meaning in found.items():
        if word.startswith(begun):
            print(word, meaning.partition("\n")[0], sep="\t")


def _candidates(command: Any, before: list[str], begun: str) -> dict[str, str]:
    inner = getattr(command, "commands", {})
    if before and before[0] in inner:
        return _candidates(inner[before[0]], before[1:], begun)
    flags = {name: each for each in command.params for name in each.opts if name.startswith("-")}
    arguments = [each for each in command.params if not each.opts[0].startswith("-")]
    awaiting = None  # the flag whose value comes next
    for word in before:
        if awaiting:
            awaiting = None
        elif word in flags:
            awaiting = None if flags[word].is_flag else flags[word]
        elif not word.startswith("-"):
            del arguments[:1]
    if awaiting:
        return _choices(command, [awaiting], begun)
    if begun.startswith("-"):
        shown = {name: each.help or "" for name, each in flags.items() if not each.hidden}
        return shown | {"--help": ""}
    names = {name: each.help or "" for name, each in inner.items()}
    return names | _choices(command, arguments[:1], begun)


def _choices(command: Any, parameters: Iterable[Any], begun: str) -> dict[str, str]:
    items = (item for each in parameters for item in each.shell_complete(Context(command), begun))
    return {item.value: "" for item in items if item.type == "plain"}
