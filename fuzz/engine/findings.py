"""What a campaign has found, without duplicates."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from .adapter import Adapter
from .outcome import DIFFERENCE, Failure
from .script import S

_MOST_EXAMINED = 2  # failures of one kind, after which the rest count as duplicates


@dataclass(kw_only=True)
class Finding(Generic[S]):
    rule: str
    failure: Failure[S]
    script_json: dict[str, Any]
    found_after: float  # seconds into the campaign
    server_noun: str
    why_flaky: str = ""  # empty if it is confirmed
    is_warning: bool = False  # it breaks only a SHOULD, and does not change the exit code
    path: Path | None = None

    @property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.script_json).encode()).hexdigest()
        return "-".join(filter(None, (self.rule, self.failure.check, digest[:8])))


@dataclass
class FindingLog(Generic[S]):
    adapter: Adapter[Any, S]
    # Called at once with each finding, so that it is on disk whatever happens next.
    keep: Callable[[Finding[S]], None]
    strict: bool = False
    began: float = field(default_factory=time.monotonic)
    findings: list[Finding[S]] = field(default_factory=list)
    warnings: list[Finding[S]] = field(default_factory=list)
    flaky: list[Finding[S]] = field(default_factory=list)
    duplicates: int = 0
    # SHOULD rules whose breach has been examined. Scripts no longer stop at a breach of one.
    waived: frozenset[str] = frozenset()
    _examined: Counter[Hashable] = field(default_factory=Counter)

    def is_worth_examining(self, failure: Failure[S]) -> bool:
        is_new = self._examined[self._kind(failure)] < _MOST_EXAMINED
        is_new &= failure.rule not in self.waived
        self.duplicates += not is_new
        return is_new

    def count_examined(self, failure: Failure[S]) -> None:
        self._examined[kind := self._kind(failure)] += 1
        if self.is_about_a_should(failure) and self._examined[kind] >= _MOST_EXAMINED:
            self.waived |= {failure.rule}

    def has(self, failure: Failure[S], *, is_minimal: bool, why_flaky: str = "") -> bool:
        known = self.findings + self.warnings + self.flaky * bool(why_flaky)
        signature = self.adapter.signature
        kind = self.adapter.rule_of(failure, is_minimal=is_minimal), failure.check
        alike = (each.failure for each in known if (each.rule, each.failure.check) == kind)
        is_known = any(signature(each) == signature(failure) for each in alike)
        self.duplicates += is_known
        return is_known

    def add(self, failure: Failure[S], *, is_minimal: bool, why_flaky: str = "") -> None:
        is_should = self.is_about_a_should(failure)
        if is_should and not why_flaky:
            self.waived |= {failure.rule}
        if self.has(failure, is_minimal=is_minimal, why_flaky=why_flaky):
            return
        finding = Finding(
            rule=self.adapter.rule_of(failure, is_minimal=is_minimal),
            failure=failure,
            script_json=self.adapter.to_json(failure.play.script),
            found_after=time.monotonic() - self.began,
            server_noun=self.adapter.server_noun,
            why_flaky=why_flaky,
            is_warning=is_should and not self.strict,
        )
        confirmed = self.warnings if finding.is_warning else self.findings
        (self.flaky if why_flaky else confirmed).append(finding)
        self.keep(finding)

    def is_about_a_should(self, failure: Failure[S]) -> bool:
        rule = self.adapter.rule_of(failure, is_minimal=False)
        return rule in self.adapter.shoulds and failure.check != DIFFERENCE

    def _kind(self, failure: Failure[S]) -> Hashable:
        rule = self.adapter.rule_of(failure, is_minimal=False)
        return rule, failure.check, self.adapter.signature(failure), *failure.play.script.workloads
