"""Times Surefoot's CPU step beside PyTorch's, in turns, and prints the ratios.

It needs torch, a C++ compiler and, for the encoders, segmentation-models-pytorch and timm.
"""

import argparse
import json
import statistics
import sys

from measure import ROOT, Run, build, run

CASES = {
    "default": [],
    "camvid": ["--batch-size", "4", "--height", "360", "--width", "480", "--outputs", "11"],
    "batch-1": ["--batch-size", "1"],
    "inference": ["--inference"],
    "3d": ["--batch-size", "4", "--depth", "32", "--height", "48", "--width", "32", "--outputs", "3"],
    "3d-large": ["--batch-size", "2", "--depth", "64", "--height", "64", "--width", "64", "--outputs", "3"],
    "resnet18": ["--encoder", "resnet18"],
    "resnet18-small": ["--encoder", "resnet18", "--batch-size", "16", "--height", "128", "--width", "160"],
    "resnet34": ["--encoder", "resnet34"],
    "resnet50": ["--encoder", "resnet50"],
    "convnext-atto": ["--encoder", "convnext-atto"],
    "convnext-tiny": ["--encoder", "convnext-tiny"],
}


def step_seconds(runs: list[Run]) -> float:
    return statistics.median(float(json.loads(one.stdout)["step_seconds"]) for one in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", default="8")
    parser.add_argument(
        "--baseline", help="another PyTorch script, run as `SCRIPT speed [--compile]` in the default case"
    )
    args = parser.parse_args()
    surefoot, peer = [build("bench", "step")], [sys.executable, str(ROOT / "benches/torch_peer.py")]

    print("| Case | Trainer | s/step | Peak MB | Surefoot's speed | Surefoot's memory |\n|---|---|---|---|---|---|")
    for case in args.cases:
        contenders = {"Surefoot": surefoot, "PyTorch": peer, "PyTorch, compiled": [*peer, "--compile"]}
        if args.baseline and case == "default":
            baseline = [sys.executable, args.baseline, "speed"]
            contenders |= {"baseline": baseline, "baseline, compiled": [*baseline, "--compile"]}
        runs: dict[str, list[Run]] = {name: [] for name in contenders}
        for _ in range(args.rounds):
            for name, command in contenders.items():
                runs[name].append(run([*command, *CASES[case], "--steps", args.steps, "--precision", args.precision]))
        # The least of the rounds, so that PyTorch's first compilation doesn't count against it.
        results = {name: (step_seconds(own), min(one.peak_bytes for one in own)) for name, own in runs.items()}
        our_seconds, our_peak = results["Surefoot"]
        for name, (seconds, peak) in results.items():
            ratios = " | " if name == "Surefoot" else f"{seconds / our_seconds:.2f}× | {our_peak / peak:.2f}×"
            print(f"| {case} | {name} | {seconds:.3f} | {peak / 1e6:.0f} | {ratios} |", flush=True)
        if case == "default":
            guard = statistics.median(json.loads(one.stdout)["guard_seconds"] for one in runs["Surefoot"])
            print(f"| {case} | Surefoot's guards | {guard:.4f} | | {guard / our_seconds:.1%} of its step | |")


if __name__ == "__main__":
    main()
