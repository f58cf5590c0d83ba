"""Times `surefoot predict` on a folder beside ONNX Runtime with Pillow on its export, in turns, start-up included."""

import argparse
import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from measure import build, run
from PIL import Image

ENDINGS = {".jpg", ".jpeg", ".png"}


def peer(model: str, images: Path, out: Path, threads: int) -> None:
    """With 1 thread, ONNX Runtime has all the cores. With more, each has its own image and one core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads > 1)
    session = onnxruntime.InferenceSession(model, options)

    def predict(path: Path) -> None:
        image = np.asarray(Image.open(path).convert("RGB"), np.float32).transpose(2, 0, 1)
        probabilities = session.run(None, {"image": image[None]})[0][0]
        labels = 255 * (probabilities[0] > 0.5) if len(probabilities) == 1 else probabilities.argmax(0)
        Image.fromarray(labels.astype(np.uint8)).save(out / f"{path.stem}.png", compress_level=1)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(predict, (path for path in images.iterdir() if path.suffix in ENDINGS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("images")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return peer(args.run, Path(args.images), Path(args.peer[0]), int(args.peer[1]))
    surefoot = build("bin", "surefoot")
    cores = json.loads(run([surefoot, "doctor", "--device=cpu", "--json"]).stdout)["cpu"]["threads"]
    with tempfile.TemporaryDirectory() as out:
        run([surefoot, "export", "--run", args.run, "--out", f"{out}/model.onnx"])
        script = [sys.executable, __file__, f"{out}/model.onnx", args.images, "--peer", out]
        contenders = {
            "Surefoot": [
                surefoot,
                "predict",
                "--run",
                args.run,
                args.images,
                "--out",
                f"{out}/ours",
                "--overwrite",
                "--device=cpu",
            ],
            "ONNX Runtime": [*script, "1"],
            "ONNX Runtime, an image for each core": [*script, str(cores)],
        }
        rounds = [[run(command) for command in contenders.values()] for _ in range(args.rounds)]
    seconds = [statistics.median(one.seconds for one in own) for own in zip(*rounds, strict=True)]
    print("| Predictor | Seconds | Surefoot's speed |\n|---|---|---|")
    for name, own in zip(contenders, seconds, strict=True):
        print(f"| {name} | {own:.2f} | {own / seconds[0]:.2f}× |")


if __name__ == "__main__":
    main()
