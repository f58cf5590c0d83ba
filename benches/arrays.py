"""Times a loaded model's `predict` on one array beside ONNX Runtime on its export, in turns. It needs the wheel."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import onnxruntime

import surefoot

IMPORT = "import time; start = time.perf_counter(); import surefoot; print(time.perf_counter() - start)"
CALLS = 30


def seconds_a_call(call: Callable[[], object]) -> float:
    # The other side's threads spin for a while after its last call.
    time.sleep(0.5)
    call()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    model = surefoot.load(args.run, device="cpu")
    image = np.random.default_rng(0).integers(0, 256, (args.side, args.side, model.channels), np.uint8)
    pixels = image.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    with tempfile.TemporaryDirectory() as folder:
        free = onnxruntime.InferenceSession(surefoot.export(args.run, f"{folder}/free.onnx"))
        static = onnxruntime.InferenceSession(surefoot.export(args.run, f"{folder}/static.onnx", size=(args.side,) * 2))
    contenders: dict[str, Callable[[], object]] = {
        "Surefoot": lambda: model.predict(image),
        "ONNX Runtime": lambda: free.run(["mask"], {"image": pixels}),
        "ONNX Runtime, static graph": lambda: static.run(["mask"], {"image": pixels}),
    }
    rounds = [[seconds_a_call(call) for call in contenders.values()] for _ in range(args.rounds)]
    seconds = [statistics.median(own) for own in zip(*rounds, strict=True)]
    print("| Predictor | ms | Surefoot's speed |\n|---|---|---|")
    for name, own in zip(contenders, seconds, strict=True):
        print(f"| {name} | {1e3 * own:.1f} | {own / seconds[0]:.2f}× |")
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(args.rounds)]
    print(f"\n`import surefoot` takes {statistics.median(imports):.3f} s.")


if __name__ == "__main__":
    main()
