"""What the reports say of TBus."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

from tbus.conformance.engine.outcome import Details, Section
from tbus.conformance.engine.specification import Specification
from tbus.spec import Dialect, format_dialect
from tbus.spec.protocols.tbus.extensions import all_rules, vendors
from tbus.spec.protocols.tbus.rules import Profile
from tbus.spec.rules import INFERRED_MARK

TBUS = Specification(
    name="TBus",
    command="tbus-conform",
    rules=all_rules(),
    marks={
        INFERRED_MARK: "marks what is inferred from the publication, or is a tolerance of ours; "
        "--published-only makes a failure of it a warning.",
        "†": "marks what a dialect sets; --dialect FILE changes it.",
    },
    source="§ points into the publication: R. Červinka, “Middleware for Testos platform”, "
    "Brno University of Technology, 2021.",
)


@cache
def specification_for(extensions: tuple[str, ...]) -> Specification:
    """With the rules of the vendors among these."""
    return replace(TBUS, rules=all_rules(extensions)) if vendors(extensions) else TBUS


@dataclass(frozen=True)
class TBusDetails(Details):
    dialect: Dialect = field(default_factory=Dialect)
    profile: Profile | None = None  # of a broker, as far as it was judged
    is_storage_judged: bool = True

    def scope(self) -> str:
        storage = "" if self.is_storage_judged else "; storage was not judged"
        return f"{self.profile} profile{storage}" if self.profile else ""

    def json(self) -> dict[str, object]:
        return {
            "dialect": format_dialect(self.dialect),
            "profile": self.profile,
            "storage_judged": self.is_storage_judged,
        }

    def sections(self) -> list[Section]:
        text = format_dialect(self.dialect)
        remark = "the default" if text == format_dialect(Dialect()) else "not the default"
        return [Section("Dialect", remark, text)]

    def joined(self, other: Self) -> Self:
        return replace(self, profile=Profile.FULL) if other.profile is Profile.FULL else self
