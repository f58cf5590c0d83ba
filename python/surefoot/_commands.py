"""The commands, as functions. A flag is a keyword argument, and `--set` is `settings=`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Union

from ._arrays import Data, lasting_folder, temporary_folder
from ._diagnostics import parse
from ._program import Settings, StrPath, assignments, attempt, checked, flags, run
from ._results import ClassSummary, Report, Run

Runs = Union[StrPath, Sequence[StrPath]]
"""A run, a folder of folds or a model file. Several are an ensemble."""


def _config(config: StrPath | None, data: StrPath | None, settings: Settings | None) -> list[str]:
    return flags(config=config, data=data, set=assignments(settings))


def check(
    data: Data | None = None, *, config: StrPath | None = None, settings: Settings | None = None, **options: object
) -> Report:
    """Finds the data's faults, and needs no device. They are in the report: only a faulty config raises."""
    with temporary_folder(data) as folder:
        fields = attempt(["check", *_config(config, folder, settings), *flags(**options)])
    if "splits" not in fields:
        checked(fields)
    classes = [ClassSummary(own["id"], own["name"], own["pixels"]) for own in fields["classes"]]
    return Report(fields["samples"], fields["splits"], classes, parse(fields["diagnostics"]))


def init(
    data: StrPath,
    out: StrPath = "surefoot.toml",
    *,
    minutes: float | None = None,
    settings: Settings | None = None,
    **options: object,
) -> Path:
    """Writes a config with a recipe that suits the data, for `train(config=…)`."""
    run(["init", *flags(out=out, minutes=minutes, set=assignments(settings), **options), "--", os.fspath(data)])
    return Path(out)


def train(
    data: Data | None = None,
    *,
    config: StrPath | None = None,
    out: StrPath | None = None,
    settings: Settings | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    fold: int | Literal["all"] | None = None,
    **options: object,
) -> Run:
    """Checks the data, then trains. Arrays are kept beside the run folder. Ctrl-C raises `Interrupted`."""
    runs = Path("runs") if out is None else Path(out).absolute().parent
    folder = lasting_folder(data, runs / "saved-arrays")
    words = flags(out=out, device=device, resume=resume, overwrite=overwrite, fold=fold, **options)
    fields = run(["train", *_config(config, folder, settings), *words])
    return Run(Path(fields["folds"][0]["run"]).parent if "folds" in fields else fields["run"])


def evaluate(
    model: Runs | None = None,
    data: Data | None = None,
    *,
    split: Literal["train", "val", "test"] | None = None,
    config: StrPath | None = None,
    settings: Settings | None = None,
    device: str = "auto",
    **options: object,
) -> dict[str, Any]:
    """The scores of a model, or of the masks in the folder `pred=`, as `eval --json` gives them."""
    with temporary_folder(data) as folder:
        words = flags(run=model, split=split, device=device, **options)
        return run(["eval", *_config(config, folder, settings), *words])


def predict(
    model: Runs,
    inputs: StrPath | Sequence[StrPath],
    out: StrPath = "predictions",
    *,
    device: str = "auto",
    **options: object,
) -> Path:
    """Writes masks for files or folders of images or volumes. `load` serves arrays."""
    places = [inputs] if isinstance(inputs, (str, os.PathLike)) else inputs
    run(
        ["predict", *flags(run=model, out=out, device=device, **options), "--", *(os.fspath(place) for place in places)]
    )
    return Path(out)


def export(model: Runs, out: StrPath | None = None, *, size: tuple[int, int] | None = None) -> Path:
    """Writes the model as ONNX. With a `size`, height first, the graph is static."""
    sides = None if size is None else "x".join(map(str, size))
    return Path(run(["export", *flags(run=model, out=out, size=sides)])["out"])


def bench(
    data: Data | None = None,
    *,
    config: StrPath | None = None,
    settings: Settings | None = None,
    batch_sizes: Sequence[int] = (),
    device: str = "auto",
    **options: object,
) -> dict[str, Any]:
    """Speed and memory by batch size, as `bench --json` gives them."""
    with temporary_folder(data) as folder:
        words = flags(batch_sizes=list(batch_sizes), device=device, **options)
        return run(["bench", *_config(config, folder, settings), *words])
