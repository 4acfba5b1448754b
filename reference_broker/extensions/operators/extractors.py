"""The extractors of a broker: functions from a payload to a number (OP-18)."""

from collections.abc import Callable, Mapping
from importlib import metadata, util
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tbus.spec.protocols.tbus.extensions.operators.syntax import EXTRACTOR_NAME, EXTRACTORS

from ...errors import CannotStart
from .flags import WEIGHTS_FILE

# None means that the payload gives no reading. All are called on one thread, not the event loop's.
Extractor = Callable[[bytes], float | None]

ENTRY_POINTS = "tbus.extractors"
PEOPLE = "COUNTPEOPLE"
_VISION_MODULES = ("PIL", "torch", "transformers")


def find_extractors(flags: Mapping[str, Any]) -> dict[str, Extractor]:
    """A flag goes before an entry point, and that before ours."""
    places = {
        each.name: f"{each.module}:{each.attr}"
        for each in metadata.entry_points(group=ENTRY_POINTS)
    }
    for argument in flags["extractor"] or ():
        name, _, place = argument.partition("=")
        places[name.strip().removeprefix("$")] = place.strip()
    found = {name: _load(name, place) for name, place in places.items()}
    if PEOPLE not in found and all(map(util.find_spec, _VISION_MODULES)):
        found[PEOPLE] = _people_counter(flags["people_model"])
    return found


def why_missing(name: str) -> str:
    if name == PEOPLE:
        return f"${name} needs the vision extra at the broker: pip install '.[vision]'"
    remedy = f"start the broker with --extractor {name}=MODULE:FUNCTION"
    if name in EXTRACTORS:
        return f"this broker ships no model that guesses gender; to supply one, {remedy}"
    return f"there is no extractor {name}; to supply one, {remedy}"


def _load(name: str, place: str) -> Extractor:
    if not (EXTRACTOR_NAME.fullmatch(name) and ":" in place):
        raise CannotStart(f"--extractor must be NAME=MODULE:FUNCTION, not {name}={place}")
    try:
        extractor: Extractor = resolve_name(place)
    except Exception as error:  # importing a user's module can raise anything
        raise CannotStart(f"cannot load the extractor {name} from {place}: {error}") from None
    if not callable(extractor):
        raise CannotStart(f"the extractor {name} is not a function: {place}")
    return extractor


def _people_counter(model: str) -> Extractor:
    folder = Path(model).expanduser()
    is_folder = folder.is_absolute() or model.startswith(".") or folder.exists()
    if is_folder and not (folder / WEIGHTS_FILE).is_file():
        raise CannotStart(f"--people-model must be a folder with {WEIGHTS_FILE}, not {model!r}")

    def count_people(payload: bytes) -> int:
        from . import people  # slow to import, so not before the first image

        return people.count(payload, folder if is_folder else model)

    return count_people
