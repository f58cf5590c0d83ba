import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from conftest import SMALL, discs, save
from PIL import Image

import surefoot

ROOT = Path(__file__).parents[2]


def test_the_wheel_has_type_hints_and_the_command_line_and_imports_no_numpy():
    assert ROOT not in Path(surefoot.__file__).parents
    assert Path(surefoot.__file__).with_name("py.typed").is_file()
    assert subprocess.check_output([Path(sys.executable).with_name("surefoot"), "--version"]).startswith(b"surefoot ")
    subprocess.run([sys.executable, "-c", "import surefoot, sys; assert 'numpy' not in sys.modules"], check=True)


def test_a_report_names_the_files_and_its_fix_cures_them():
    images, masks = discs(10)
    images[7:], masks[7:] = 0, 0
    report = surefoot.check((images, masks))
    [error] = report.errors
    assert not report and error.code == "D011" and "rows 7 to 9" in repr(report)
    with pytest.raises(surefoot.DataError, match="D011"):
        report.raise_for_errors()
    cured = surefoot.check((images, masks), settings=error.fixes[-1].settings)
    assert cured.ok and cured.samples == 7 and cured.classes[1].pixels == np.count_nonzero(masks)


def test_a_diagnostic_is_an_exception_with_its_code_files_and_fixes(tmp_path, capfd):
    folder = save(tmp_path / "-odd name é", *discs(6))
    (folder / "masks/3.png").unlink()
    with pytest.raises(surefoot.DataError) as caught:
        surefoot.train(folder.name, device="cpu")
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.code == "D003" and error.files[0].endswith("3.png")
    assert {"data.skip_unpaired": True} in [fix.settings for fix in error.fixes]
    assert "3.png" in str(error) and "D003" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "code", "phrase"),
    [
        ({"settings": {"train.epoch": 3}}, "C003", "train.epochs"),
        ({"settings": {"train.epochs": "many"}}, "C004", "many"),
        ({"device": "abacus"}, "C010", "abacus"),
        ({"epochs": 3}, "C010", "epochs"),
    ],
)
def test_bad_arguments_are_named(scans, arguments, code, phrase):
    with pytest.raises(surefoot.ConfigError, match=phrase) as caught:
        surefoot.train(scans, **arguments)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (discs(4)[0], "C010"),
        ({"validation": discs(4)}, "C010"),
        ((discs(4)[0].astype(complex), discs(4)[1]), "D007"),
        ((discs(4)[0], discs(5)[1]), "D009"),
        ((list(discs(4)[0]), list(discs(5)[1])), "D003"),
    ],
)
def test_bad_arrays_are_named(data, code):
    with pytest.raises(surefoot.SurefootError) as caught:
        surefoot.train(data, device="cpu")
    assert caught.value.code == code


def test_arrays_may_be_split_or_of_several_sizes_and_stay_with_their_run():
    uneven = [[*a, *b] for a, b in zip(discs(6), discs(6, 48, 48, seed=1))]
    for data in [
        {"train": discs(12), "val": discs(3, seed=2)},
        {"train": uneven, "val": [*map(list, discs(3, seed=2))]},
    ]:
        assert surefoot.check(data).splits == {"train": 12, "val": 3, "test": 0}
        run = surefoot.train(data, out="runs/a", settings=SMALL, device="cpu", overwrite=True)
        scores = surefoot.evaluate(run, device="cpu")
        assert scores["images"] == 3 and scores["dice"] > 0.8
    assert surefoot.evaluate(run, discs(5, seed=3), device="cpu")["images"] == 5


def test_a_config_trains_with_progress_and_folds_make_an_ensemble(scans, capsys):
    config = surefoot.init(scans, settings={"model.widths": [4, 8], "train.epochs": 2, "data.folds": 2}, device="cpu")
    run = surefoot.train(config=config, fold="all", device="cpu")
    assert "epoch 2/2" in capsys.readouterr().err
    assert [len(fold.history) for fold in run.folds] == [2, 2]
    assert run._repr_html_().count("<svg") >= 3
    assert surefoot.load(run, device="cpu").predict(discs(1)[0][0]).shape == (32, 40)


def test_a_run_is_scored_exported_and_timed(run, scans):
    assert run.summary["epochs"] == 8 and run.history[-1]["loss"] < run.history[0]["loss"]
    masks = surefoot.predict(run, scans / "images", device="cpu")
    assert surefoot.evaluate(data=scans, pred=masks)["dice"] > 0.9
    assert surefoot.export(run, "fixed.onnx", size=(32, 40)).stat().st_size > 1000
    rows = surefoot.bench(scans, settings=SMALL, batch_sizes=[1, 2], precisions="f32", seconds=0, device="cpu")["rows"]
    assert [row["batch_size"] for row in rows] == [1, 2]


ENDLESS = """
import sys, surefoot
arguments = {"out": "run", "device": "cpu"}
try:
    surefoot.train(sys.argv[1], settings={"model.widths": [4], "train.epochs": 10**4}, **arguments)
except KeyboardInterrupt as stop:
    done = len(surefoot.Run("run").history)
    run = surefoot.train(resume=True, settings={"train.epochs": done + 2}, **arguments)
    print(stop.code, len(run.history) - done)
"""


def start_training(scans):
    def take_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    python = subprocess.Popen(
        [sys.executable, "-c", ENDLESS, scans], start_new_session=True, preexec_fn=take_ctrl_c, **pipes
    )
    assert any(line.startswith("epoch") for line in python.stderr)
    return python


def test_ctrl_c_stops_at_a_checkpoint_and_the_interpreter_goes_on(scans):
    python = start_training(scans)
    os.killpg(python.pid, signal.SIGINT)
    printed, progress = python.communicate(timeout=60)
    assert printed == "I001 2\n" and "from step" in progress


def test_training_ends_with_a_killed_interpreter(scans):
    python = start_training(scans)
    python.kill()
    python.communicate()
    for _ in range(300):
        try:
            assert surefoot.train(out="run", resume=True, settings={"train.max_steps": 1}, device="cpu").history
            return
        except surefoot.ConfigError as error:
            assert error.code == "C011"
            time.sleep(0.1)
    pytest.fail("the run is still locked")


def test_the_notebook_shows_progress_and_curves():
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    nbclient.execute(notebook)
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert "D011" in outputs and "val mean Dice" in outputs and "Training loss" in outputs


def python_of(page):
    return "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_in_the_manual_runs(page):
    images, masks = discs(10)
    save(Path("scans"), images, masks)
    names = {"array": images[0], "images": images, "masks": masks}
    exec(python_of(page), names)
    assert names["mask"].shape == masks[0].shape


def test_the_manuals_onnx_runtime_gives_the_loaded_models_mask(run, model):
    surefoot.export(run, "model.onnx")
    Image.fromarray(discs(1)[0][0]).save("lesion.jpg")
    exec(python_of("docs/using.md"), {})
    assert np.array_equal(Image.open("mask.png"), 255 * model.predict(Image.open("lesion.jpg")))
