"""Diagnostics as objects, and as exceptions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Fix:
    text: str
    settings: dict[str, Any]
    """What carries it out, to pass as `settings=`. Empty if the fix is not a setting."""

    @classmethod
    def _of(cls, fields: Mapping[str, Any]) -> Fix:
        return cls(fields["text"], dict(fields["values"]))


@dataclass(frozen=True)
class Diagnostic:
    code: str
    severity: str
    """One of error, warning and note."""
    message: str
    files: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    """What was found in each of `files`."""
    notes: list[str] = field(default_factory=list)
    fixes: list[Fix] = field(default_factory=list)
    """Alternatives."""
    text: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self.text


def parse(diagnostics: Iterable[Mapping[str, Any]]) -> list[Diagnostic]:
    plain = ["code", "severity", "message", "files", "details", "notes", "text"]
    return [
        Diagnostic(**{key: own[key] for key in plain}, fixes=[Fix._of(fix) for fix in own["fixes"]])
        for own in diagnostics
    ]


class _Failure(BaseException):
    """`code`, `message`, `files` and `fixes` are those of the first error among `diagnostics`."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = list(diagnostics)
        first = errors_of(diagnostics)[0]
        self.code, self.message, self.files, self.fixes = first.code, first.message, first.files, first.fixes

    def __str__(self) -> str:
        return "\n\n".join(map(str, errors_of(self.diagnostics)))


class SurefootError(_Failure, Exception):
    """The base of all errors. `code`, `message`, `files` and `fixes` are those of the first among `diagnostics`."""


class ConfigError(SurefootError):
    """A C code: the settings or the arguments are at fault."""


class DataError(SurefootError):
    """A D code: files or arrays are at fault."""


class DeviceError(SurefootError):
    """An S code: the device, its driver or the system failed."""


class TrainingError(SurefootError):
    """A T code: training diverged."""


class Interrupted(_Failure, KeyboardInterrupt):
    """Ctrl-C has stopped training at a checkpoint, and `resume=True` goes on. `except Exception` lets it pass."""


class SurefootWarning(UserWarning):
    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def errors_of(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    return [own for own in diagnostics if own.severity == "error"]


def failure(diagnostics: Sequence[Diagnostic]) -> BaseException:
    kinds = {"C": ConfigError, "D": DataError, "S": DeviceError, "T": TrainingError, "I": Interrupted}
    return kinds.get(errors_of(diagnostics)[0].code[0], SurefootError)(diagnostics)


def error(code: str, message: str, fix: str) -> BaseException:
    """For what is found on this side of the pipe."""
    text = f"error[{code}]: {message}\n = help: {fix}"
    return failure([Diagnostic(code, "error", message, fixes=[Fix(fix, {})], text=text)])
