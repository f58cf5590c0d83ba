"""Arrays in place of a data folder. They are saved as .npy, so that they meet the same checks as files."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from ._diagnostics import error
from ._program import StrPath

if TYPE_CHECKING:
    from numpy.typing import NDArray

Pair = Sequence[Any]
"""Images and masks. Each is one array with a sample in each row, or a list of arrays."""
Data = Union[StrPath, Pair, Mapping[str, Pair]]
"""A folder, a pair, or a pair for each of "train", "val" and "test"."""

SPLITS = ("train", "val", "test")


def numbers(given: object) -> NDArray[Any]:
    import numpy

    try:
        array = numpy.asarray(given)
    except (ValueError, TypeError, RuntimeError) as cause:
        raise error("D007", f"NumPy can't make an array of this: {cause}", "pass a NumPy array") from None
    if array.dtype.kind not in "buif":
        found = array.dtype if array.ndim else type(given).__name__
        raise error("D007", f"expected an array of real numbers, not of {found}", "pass integers or floats")
    return array


def _files(data: Pair | Mapping[str, Pair]) -> dict[str, NDArray[Any]]:
    """Each array, by its path in the folder."""
    files = {}
    for split, pair in data.items() if isinstance(data, Mapping) else [("", data)]:
        if split not in ("", *SPLITS) or not isinstance(pair, (tuple, list)) or len(pair) != 2:
            fix = "pass a folder, `(images, masks)`, or `{'train': (images, masks), 'val': (images, masks)}`"
            raise error("C010", "`data` is neither a folder nor pairs of images and masks", fix)
        are_lists = any(isinstance(side, (list, tuple)) for side in pair)
        for name, side in zip(["images", "masks"], pair):
            if are_lists:
                files.update({os.path.join(split, name, f"{nth}.npy"): numbers(own) for nth, own in enumerate(side)})
            else:
                files[f"{name}_{split}.npy" if split else f"{name}.npy"] = numbers(side)
    return files


def _save(files: Mapping[str, NDArray[Any]], folder: Path) -> None:
    import numpy

    for name, array in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        numpy.save(folder / name, array)


@contextmanager
def _writing(place: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise error("S003", f"can't save the arrays in {place}: {cause}", "free some space there") from None


@contextmanager
def temporary_folder(data: Data | None) -> Iterator[StrPath | None]:
    if data is None or isinstance(data, (str, os.PathLike)):
        yield data
        return
    with tempfile.TemporaryDirectory(prefix="surefoot-arrays-") as folder:
        with _writing(folder):
            _save(_files(data), Path(folder))
        yield folder


def lasting_folder(data: Data | None, parent: Path) -> StrPath | None:
    """A run needs its data to resume and to be scored. The folder is named by its content, so none is ever replaced."""
    from hashlib import sha256

    if data is None or isinstance(data, (str, os.PathLike)):
        return data
    files, digest = _files(data), sha256()
    for name, array in files.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        for row in array if array.ndim > 2 else [array]:
            digest.update(row.tobytes())
    folder = parent / f"arrays-{digest.hexdigest()[:16]}"
    if not folder.is_dir():
        with _writing(parent):
            parent.mkdir(parents=True, exist_ok=True)
            unfinished = parent / f".{folder.name}-{os.getpid()}"
            try:
                unfinished.mkdir(exist_ok=True)
                _save(files, unfinished)
                # Another process may have saved the same arrays meanwhile.
                with suppress(OSError):
                    unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
    return folder
