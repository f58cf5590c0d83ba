import multiprocessing
import os
import pickle
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import SMALL, discs
from PIL import Image

import surefoot

IMAGES, MASKS = discs(4, seed=9)


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return [own for child in map(int, children) for own in [child, *descendants(child)]]


def test_an_array_gives_what_its_file_does(run, model, scans):
    written = surefoot.predict(run, scans / "images/0.png", device="cpu", probabilities=True)
    image = np.asarray(Image.open(scans / "images/0.png"))
    assert np.array_equal(255 * model.predict(image), Image.open(written / "0.png"))
    assert np.allclose(model.probabilities(image), np.load(written / "probabilities/0.npy"), atol=1e-6)
    assert model.classes == ["background", "foreground"]


def test_any_layout_and_type_of_the_same_pixels_gives_the_same_mask(model):
    expected = model.predict(IMAGES)
    assert expected.dtype == np.uint8 and np.mean(expected == (MASKS > 0)) > 0.97
    assert np.array_equal(model.predict(list(IMAGES)), expected)
    image = IMAGES[0]
    for same in [
        image.transpose(2, 0, 1),
        np.asfortranarray(image),
        image.astype(">f8"),
        image.tolist(),
        Image.fromarray(image),
    ]:
        assert np.array_equal(model.predict(same), expected[0])


@pytest.mark.parametrize(
    ("array", "code", "phrase"),
    [
        (np.ones(9), "D009", "shape is [9]"),
        (np.ones((9, 9, 4)), "D009", "array[..., :3]"),
        (np.ones((0, 9, 3)), "D006", "no pixels"),
        (np.ones((0, 9, 9, 3)), "D009", "shape"),
        ([IMAGES[0], IMAGES[0, 1:]], "D009", "one at a time"),
        ("photo.png", "D007", "not of str"),
        (None, "D007", "NoneType"),
        (IMAGES[0] * 1j, "D007", "complex"),
        (IMAGES[0] * np.nan, "D012", "NaN"),
        (IMAGES[0] / 255, "D039", "check_scale=False"),
        (IMAGES[0].astype(np.uint16) * 257, "D039", "the training images ran from"),
    ],
)
def test_a_wrong_array_is_named_and_the_model_stays(model, array, code, phrase):
    before = descendants(os.getpid())
    with pytest.raises(surefoot.DataError) as caught:
        model.predict(array)
    assert caught.value.code == code and phrase in str(caught.value)
    assert model.predict(IMAGES[0]).any() and descendants(os.getpid()) == before


def test_a_grey_image_warns_and_a_blank_one_or_a_vouched_scale_passes(model):
    with pytest.warns(surefoot.SurefootWarning, match="colours"):
        assert model.predict(IMAGES[0, ..., 0]).shape == MASKS[0].shape
    assert not model.predict(IMAGES[0] / 255, check_scale=False).any()
    with pytest.warns(surefoot.SurefootWarning):
        assert not model.predict(np.zeros_like(IMAGES[0])).any()


def test_overlapping_labels_have_a_plane_each():
    images, masks = discs(12)
    labels = (masks > 0) * (1 + (images[..., 0] > 160)).astype(np.uint8)
    settings = {**SMALL, "model.task": "multilabel", "data.labels": [0, [1, 2], 2]}
    model = surefoot.load(surefoot.train((images, labels), settings=settings, device="cpu"), device="cpu", untuned=True)
    mask = model.predict(IMAGES[0])
    assert mask.shape == (32, 40, 2) and np.array_equal(mask, model.probabilities(IMAGES[0]) > 0.5)
    assert np.mean(mask[..., 0] == (MASKS[0] > 0)) > 0.95


def test_a_crash_is_an_exception_and_the_next_call_loads_the_model_again(run):
    before = descendants(os.getpid())
    with surefoot.load(run, device="cpu") as model:
        expected = model.predict(IMAGES[0])
        for which in [-1, 0]:
            os.kill([pid for pid in descendants(os.getpid()) if pid not in before][which], signal.SIGKILL)
            with pytest.raises(surefoot.DeviceError, match="S014"):
                # A worker outlives its parent by a moment.
                for _ in range(1000):
                    model.predict(IMAGES[0])
            assert np.array_equal(model.predict(IMAGES[0]), expected)
    assert descendants(os.getpid()) == before


def test_threads_forks_and_pickles_share_a_model(model):
    expected = model.predict(IMAGES)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(model.predict, IMAGES)), expected)

    def in_a_fork():
        assert np.array_equal(model.predict(IMAGES), expected)
        model.close()

    fork = multiprocessing.get_context("fork").Process(target=in_a_fork)
    fork.start()
    fork.join()
    assert fork.exitcode == 0
    for own in [model, pickle.loads(pickle.dumps(model))]:
        assert np.array_equal(own.predict(IMAGES), expected)


def test_what_is_no_model_is_refused():
    with pytest.raises(surefoot.ConfigError, match="C008"):
        surefoot.load("nowhere")
