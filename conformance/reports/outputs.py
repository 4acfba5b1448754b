"""The report files of a run. However it ends, none is left with an earlier run's verdict."""

import importlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Self

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo

from ..engine.command_line import check_writable
from ..engine.outcome import Details, Report
from ..engine.specification import Specification
from ..transport.credentials import conceal_text
from .files import is_stream


class Outputs:
    def __init__(
        self,
        paths: Mapping[str, Path | None],
        specification: Specification,
        *,
        role: str,
        target: str,
        details: Details,
    ) -> None:
        """`paths` is by the module that writes the format. The rest describes a run that fails."""
        self._paths = {module: path for module, path in paths.items() if path}
        self._target = target
        self._specification, self._role, self._details = specification, role, details
        self._started = datetime.now(UTC)
        self._is_written = False

    @property
    def paths(self) -> list[Path]:
        return list(self._paths.values())

    def __enter__(self) -> Self:
        # This stays if the process is killed. A pipe cannot take a second report.
        old = {
            module: path
            for module, path in self._paths.items()
            if path.is_file() and not is_stream(path)
        }
        self._write(self._without_verdict("the run has not ended"), old)
        for module, path in [*self._paths.items()]:
            try:
                check_writable(path)
            except CannotDo as error:
                del self._paths[module]
                self.write(self._without_verdict(str(error)))
                raise
        return self

    def write(self, report: Report) -> None:
        self._is_written = True
        self._write(report, self._paths)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None and not self._is_written:
            is_told = isinstance(error, CannotDo)
            self.write(self._without_verdict(str(error) if is_told else "the run has not ended"))

    def _without_verdict(self, why: str) -> Report:
        return Report(
            specification=self._specification,
            role=self._role,
            target=conceal_text(self._target),
            details=self._details,
            started=self._started,
            seconds=(datetime.now(UTC) - self._started).total_seconds(),
            round_trip=0,
            disruptive=False,
            results=[],
            unfinished=why,
            exit_code=Exit.NOT_DONE,
            conclusion=f"NO VERDICT: {why.rstrip('.')}.",
        )

    def _write(self, report: Report, paths: Mapping[str, Path]) -> None:
        """One that cannot be written does not cost the others."""
        problems = []
        for module, path in paths.items():
            try:
                importlib.import_module(f"{__package__}.{module}").write(report, path)
            except OSError as error:
                problems.append(f"cannot write {path}: {error.strerror}")
        if problems:
            raise CannotDo(problems[0])
