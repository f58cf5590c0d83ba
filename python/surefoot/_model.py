"""A model that stays loaded in a process of its own. src/infer/arrays.rs is the other end of the pipes."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
import warnings
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ._arrays import numbers
from ._commands import Runs
from ._diagnostics import SurefootError, SurefootWarning, error, errors_of, failure, parse
from ._program import Process, checked, flags

if TYPE_CHECKING:
    from numpy import float32, uint8
    from numpy.typing import ArrayLike, NDArray


class _Connection:
    def __init__(self, words: list[str]) -> None:
        self.owner = os.getpid()
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        self._requests, self._replies = open(requests, "wb"), open(replies, "rb")
        pipes = flags(requests=f"/dev/fd/{their_requests}", replies=f"/dev/fd/{their_replies}")
        with tempfile.TemporaryFile() as log:
            with open(their_requests, "rb"), open(their_replies, "wb"):
                self._process = Process(["hosted", "serve", *words, *pipes], log, [their_requests, their_replies])
            self.close = weakref.finalize(self, _close, self._process, self.owner, self._requests, self._replies)
            self.description = self._header()
            log.seek(0)
            print(log.read().decode(errors="replace"), end="", file=sys.stderr)

    def _header(self) -> dict[str, Any]:
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise self._cause_of_end()
        return dict(json.loads(line))

    def _cause_of_end(self) -> BaseException:
        checked(self._process.finish())
        return error("S014", "the model's process ended", "try again, which loads the model anew")

    def exchange(self, request: dict[str, Any], image: NDArray[Any]) -> tuple[dict[str, Any], NDArray[Any]]:
        import numpy

        # The missing reply then tells why.
        with suppress(BrokenPipeError):
            self._requests.write(json.dumps(request).encode() + b"\n" + image.tobytes())
            self._requests.flush()
        header = self._header()
        result = numpy.empty(header.get("shape", 0), numpy.float32 if request["probabilities"] else numpy.uint8)
        if self._replies.readinto(result.data) != result.nbytes:
            raise self._cause_of_end()
        return header, result


def _close(process: Process, owner: int, *pipes: Any) -> None:
    if os.getpid() == owner:
        process.child.kill()
        with suppress(SurefootError):
            process.finish()
    for pipe in pipes:
        with suppress(BrokenPipeError):
            pipe.close()


class Model:
    """Made by `load`. Threads may share it. After a fault, a fork or `close`, the next call reads its file again."""

    def __init__(self, words: list[str]) -> None:
        self._words = words
        self._lock = threading.Lock()
        self._connection = _Connection(words)
        self.classes: list[str] = self._connection.description["classes"]
        """The names of class 0, class 1 and so on."""
        self.channels: int = self._connection.description["channels"]

    def predict(self, image: ArrayLike, *, check_scale: bool = True) -> NDArray[uint8]:
        """Each pixel's class, as [height, width]. Labels that overlap come as [height, width, labels] of 0 and 1.

        The image has the values that the training files had, and any size. Its channels may come first or last. Images
        of one size in a list, or in an array of four axes, give a mask each.
        """
        return self._apply(image, {"probabilities": False, "check_scale": check_scale})

    def probabilities(self, image: ArrayLike, *, check_scale: bool = True) -> NDArray[float32]:
        """As `predict`: [height, width] for one output, and else [height, width, outputs]."""
        return self._apply(image, {"probabilities": True, "check_scale": check_scale})

    def _apply(self, given: ArrayLike, request: dict[str, bool]) -> NDArray[Any]:
        import numpy

        # A list of lists is one image's rows.
        if isinstance(given, (list, tuple)) and given and not isinstance(given[0], (list, tuple)):
            images = [numbers(image) for image in given]
        elif (array := numbers(given)).ndim == 4 and len(array):
            images = list(array)
        else:
            return self._apply_to_one(array, request)
        if len({image.shape for image in images}) > 1:
            raise error("D009", "the images of a batch differ in their shapes", "pass them one at a time")
        return numpy.stack([self._apply_to_one(image, request) for image in images])

    def _apply_to_one(self, image: NDArray[Any], request: dict[str, bool]) -> NDArray[Any]:
        floats = image.dtype != "uint8"
        image = image.astype("float32", copy=False) if floats else image
        with self._lock:
            if self._connection.owner != os.getpid() or not self._connection.close.alive:
                self._connection = _Connection(self._words)
            try:
                header, result = self._connection.exchange({**request, "shape": image.shape, "floats": floats}, image)
            except BaseException:
                # Half a message may be left in a pipe.
                self._connection.close()
                raise
        diagnostics = parse(header["diagnostics"])
        if errors_of(diagnostics):
            raise failure(diagnostics)
        for diagnostic in diagnostics:
            warnings.warn(SurefootWarning(diagnostic), stacklevel=4)
        return result

    def close(self) -> None:
        """Frees the device."""
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Model], tuple[list[str]]]:
        return Model, (self._words,)

    def __repr__(self) -> str:
        return f"<surefoot.Model of the classes {self.classes}>"


def load(model: Runs, *, device: str = "auto", **options: object) -> Model:
    """Loads a run, a folder of folds, a model file or a list of those. It takes `predict`'s options for masks."""
    paths = [model] if isinstance(model, (str, os.PathLike)) else model
    return Model(flags(run=[os.path.abspath(path) for path in paths], device=device, **options))
