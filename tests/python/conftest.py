"""These tests run against an installed wheel, from outside the checkout."""

import numpy as np
import pytest
from PIL import Image

import surefoot

SMALL = {"model.widths": [4, 8], "train": {"epochs": 8, "batch_size": 4, "learning_rate": 0.03}}


def discs(count, height=32, width=40, seed=0):
    """Synthetic pictures of a bright disc, and their masks of 0 and 255."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:height, :width]
    centres = random.uniform(0.3, 0.7, (count, 2, 1, 1))
    inside = np.hypot(rows - centres[:, 0] * height, columns - centres[:, 1] * width) < height / 4
    images = random.integers(0, 120, (count, height, width, 3)) + 100 * inside[..., None]
    return images.astype(np.uint8), (255 * inside).astype(np.uint8)


def save(folder, images, masks):
    for name, arrays in [("images", images), ("masks", masks)]:
        (folder / name).mkdir(parents=True)
        for nth, array in enumerate(arrays):
            Image.fromarray(array).save(folder / name / f"{nth}.png")
    return folder


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUREFOOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return save(tmp_path_factory.mktemp("data") / "scans", *discs(15))


@pytest.fixture(scope="session")
def run(scans, tmp_path_factory, own_cache):
    return surefoot.train(scans, out=tmp_path_factory.mktemp("runs") / "a", settings=SMALL, device="cpu")


@pytest.fixture
def model(run):
    with surefoot.load(run, device="cpu") as loaded:
        yield loaded
