"""What `check` and `train` return."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _program
from ._diagnostics import Diagnostic, errors_of, failure
from ._program import StrPath


@dataclass(frozen=True)
class ClassSummary:
    id: int
    name: str
    pixels: int


@dataclass(frozen=True, repr=False)
class Report:
    """What the data check found."""

    samples: int
    splits: dict[str, int]
    classes: list[ClassSummary]
    diagnostics: list[Diagnostic]

    @property
    def ok(self) -> bool:
        """Whether the data can be trained on."""
        return not self.errors

    @property
    def errors(self) -> list[Diagnostic]:
        return errors_of(self.diagnostics)

    @property
    def warnings(self) -> list[Diagnostic]:
        return [own for own in self.diagnostics if own.severity == "warning"]

    def raise_for_errors(self) -> None:
        if self.errors:
            raise failure(self.diagnostics)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "can be trained on" if self.ok else "can't be trained on"
        return "\n\n".join([*map(str, self.diagnostics), f"The data {verdict}. Samples: {self.samples}."])


class Run:
    """A run folder, or a folder of folds. It serves wherever a path does, and a notebook displays its curves."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each epoch's line of metrics.jsonl."""
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_bytes().splitlines()]

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json, which a finished run has."""
        return dict(json.loads((self.path / "summary.json").read_bytes()))

    @property
    def folds(self) -> list[Run]:
        return [Run(path) for path in sorted(self.path.glob("fold-*"), key=lambda own: (len(own.name), own.name))]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return str(_program.run(["hosted", "curves", *_program.flags(run=self)])["html"])
