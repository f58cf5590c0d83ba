"""Trains an image-segmentation model, or stops and names the file, the cause and the fix.

report = surefoot.check("scans")
run = surefoot.train(data="scans", out="runs/a", settings={"train.epochs": 20})
mask = surefoot.load(run).predict(array)
"""

from ._commands import bench, check, evaluate, export, init, predict, train
from ._diagnostics import (
    ConfigError,
    DataError,
    DeviceError,
    Diagnostic,
    Fix,
    Interrupted,
    SurefootError,
    SurefootWarning,
    TrainingError,
)
from ._model import Model, load
from ._results import ClassSummary, Report, Run

__all__ = [
    "ClassSummary",
    "ConfigError",
    "DataError",
    "DeviceError",
    "Diagnostic",
    "Fix",
    "Interrupted",
    "Model",
    "Report",
    "Run",
    "SurefootError",
    "SurefootWarning",
    "TrainingError",
    "bench",
    "check",
    "evaluate",
    "export",
    "init",
    "load",
    "predict",
    "train",
]
