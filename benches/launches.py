"""Counts what a training step asks of the CUDA driver and of the host, and simulates a 24 GiB card's memory.

It needs no GPU: the driver is the stand-in of tests/stand-ins, which runs nothing, so the only times are the host's.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from measure import ROOT, build, run

COUNTS = ["launches", "kernels", "waits", "uploaded", "allocations", "modules"]
WORKLOAD = ["--config=demo", "--device=cuda", "--set=data.size=256", "--set=model.widths=[16,32,64,128,256]"]
Reads = list[dict[str, float]]


def stand_ins(folder: Path) -> dict[str, str]:
    """Lays out the driver, and an NVRTC as its wheel does. Returns the variables under which they are found."""
    wheels = folder / "lib/python3/site-packages/nvidia"
    nvrtc, headers = wheels / "cuda_nvrtc/lib", wheels / "cuda_runtime/include"
    for path in (nvrtc / "libnvrtc-builtins.so.12.8", headers / "cuda_runtime.h"):
        path.parent.mkdir(parents=True)
        path.touch()
    for library in (folder / "libcuda.so", folder / "libcuda.so.1", folder / "libnvrtc.so", nvrtc / "libnvrtc.so.12"):
        source = ROOT / "tests/stand-ins" / f"{library.name.split('.')[0]}.c"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    places = {"LD_LIBRARY_PATH": folder, "VIRTUAL_ENV": folder, "CUDA_PATH": headers.parent, "SUREFOOT_CACHE": folder}
    return {name: str(place) for name, place in places.items()}


def reads_of(command: list[str], environment: dict[str, str], log: Path) -> Reads:
    run(command, environment | {"STAND_IN_LOG": str(log)})
    return [json.loads(line) for line in log.read_text().splitlines()]


def per_step(reads: Reads, step_read: int, count: str) -> float:
    """Over five steps past the warm-up. A step ends in a read of `step_read` bytes."""
    ends = [read for read in reads if read["read"] == step_read]
    return (ends[-4][count] - ends[-9][count]) / 5


def row(name: str, reads: Reads, step_read: int) -> str:
    counts = " | ".join(f"{per_step(reads, step_read, count):,.0f}" for count in COUNTS)
    peak = max(read["peak"] for read in reads if read["read"] == step_read)
    return f"| {name} | {counts} | {peak / 2**20:,.0f} |"


def trust(surefoot: list[str], environment: dict[str, str]) -> None:
    """A driver that computes nothing can't pass the self-test, so this writes the record of a pass."""
    doctor = [*surefoot, "doctor", "--device", "cuda", "--json"]
    report = json.loads(subprocess.run(doctor, env=os.environ | environment, capture_output=True).stdout)
    Path(report["self_test"]["record"]).write_text('{"kernels": "bf16", "error": 0}')


def training(surefoot: str, precision: str, folder: Path) -> list[str]:
    settings = [f"--set=train.precision={precision}", "--set=train.max_steps=14"]
    return [surefoot, "train", *WORKLOAD, *settings, "--out", str(folder / "run"), "--overwrite"]


def timing(surefoot: list[str], out: Path) -> list[str]:
    return [*surefoot, "bench", *WORKLOAD, "--precisions=bf16", "--batch-sizes=8", "--out", str(out)]


def host_milliseconds(surefoot: str, environment: dict[str, str], out: Path) -> float:
    """CPU time a step, over all threads. `bench` loads no images."""
    reads = reads_of(timing([surefoot], out), environment, out.with_suffix(".log"))
    steps = [read for read in reads if read["read"] == 12][5:]
    return 1000 * (steps[-1]["cpu"] - steps[0]["cpu"]) / (len(steps) - 1)


def bytes_touched(surefoot: str, nvrtc: str, folder: Path) -> float:
    """The lengths of all buffers that a step's kernels are given. The simulated card knows them."""
    simulated = [str(ROOT / "tests/simulator/run"), nvrtc, str(folder / "simulator"), surefoot]
    idle = {"SIMULATOR_IDLE": "1"}
    trust(simulated, idle)
    return per_step(reads_of(timing(simulated, folder / "idle"), idle, folder / "touched"), 12, "touched")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="another build of surefoot, to count and time in the same run")
    parser.add_argument(
        "--stock", action="store_true", help="count stock Burn too: that builds Burn again, with fusion"
    )
    parser.add_argument("--nvrtc", help="a Python environment with NVRTC's wheel, to count the bytes touched")
    args = parser.parse_args()
    surefoot = build("bin", "surefoot")
    builds = {"Surefoot": surefoot} | ({"Peer": args.peer} if args.peer else {})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = stand_ins(folder)
        print("| Trainer | Launches | Kernels | Waits | Bytes uploaded | Allocations | Compilations | Peak MiB |")
        print("|---" * 8 + "|")
        if args.stock:
            stock = build("bin", "stock-burn", "--workspace", "--features", "stock-burn/fusion")
            print(row("Stock Burn, f32", reads_of([stock], environment, folder / "stock"), 4))
        times = {}
        for label, binary in builds.items():
            trust([binary], environment)
            for precision in ("f32", "bf16"):
                reads = reads_of(training(binary, precision, folder), environment, folder / f"{label}-{precision}")
                print(row(f"{label}, {precision}", reads, 12))
            times[label] = host_milliseconds(binary, environment, folder / label)
        print("\nHost CPU time a step:", ", ".join(f"{label} {time:.2f} ms" for label, time in times.items()))
        if args.nvrtc:
            print(f"Bytes touched a step: {bytes_touched(surefoot, args.nvrtc, folder) / 1e9:.2f} GB")

        trust([surefoot], environment)
        sweep = [surefoot, "bench", *WORKLOAD, "--precisions=f32,bf16", "--seconds=0", "--json", "--out", name]
        print("\n| Precision | Batch | Simulated peak MiB |\n|---|---|---|")
        for found in json.loads(run(sweep, environment).stdout)["rows"]:
            peak = f"{found['peak_bytes'] / 2**20:,.0f}" if found["status"] == "ok" else "out of memory"
            print(f"| {found['precision']} | {found['batch_size']} | {peak} |")


if __name__ == "__main__":
    main()
