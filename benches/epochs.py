"""Trains Surefoot in turns with a PyTorch script, and prints each one's wall time and validation Dice.

The script is run as `SCRIPT train DATA --size N --epochs N --precision P --seed N --compile`, and prints a line of JSON
for each epoch, with `val.dice` and the `seconds` so far.
"""

import argparse
import json
import statistics
import sys
import tempfile
from itertools import pairwise, product
from pathlib import Path

from measure import build, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--config", help="as `surefoot train` takes it")
    parser.add_argument("--baseline", help="the PyTorch script")
    parser.add_argument("--precisions", nargs="+", default=["f32"])
    parser.add_argument("--seeds", nargs="+", default=["42"])
    parser.add_argument("--size", default="128")
    parser.add_argument("--epochs", default="10")
    args = parser.parse_args()
    surefoot = build("bin", "surefoot")

    print("| Trainer | Precision | Seed | Median epoch, s | Wall time, s | Validation Dice |\n" + "|---" * 6 + "|")
    for seed, precision in product(args.seeds, args.precisions):

        def show(
            name: str, epochs: list[float], seconds: float, dice: float, case: str = f"{precision} | {seed}"
        ) -> None:
            print(f"| {name} | {case} | {statistics.median(epochs):.1f} | {seconds:.0f} | {dice:.4f} |", flush=True)

        with tempfile.TemporaryDirectory() as out:
            settings = {"data.size": args.size, "train.epochs": args.epochs, "train.precision": precision, "seed": seed}
            config = ["--config", args.config] if args.config else []
            command = [surefoot, "train", *config, "--device=cpu", "--json", "--data", args.data, "--out", out]
            ours = run([*command, *(f"--set={key}={value}" for key, value in settings.items())])
            epochs = [json.loads(line)["seconds"] for line in Path(out, "metrics.jsonl").read_text().splitlines()]
        show("Surefoot", epochs, ours.seconds, json.loads(ours.stdout)["val"]["dice"])
        if args.baseline:
            options = [
                "--size",
                args.size,
                "--epochs",
                args.epochs,
                "--precision",
                precision,
                "--seed",
                seed,
                "--compile",
            ]
            theirs = run([sys.executable, args.baseline, "train", args.data, *options])
            lines = [line for line in map(json.loads, theirs.stdout.splitlines()) if "epoch" in line]
            epochs = [end - start for start, end in pairwise([0, *(line["seconds"] for line in lines)])]
            show("PyTorch, compiled", epochs, theirs.seconds, lines[-1]["val"]["dice"])


if __name__ == "__main__":
    main()
