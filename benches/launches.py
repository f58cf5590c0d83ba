"""Counts what a training step asks of the CUDA driver, beside stock Burn, and simulates a 24 GiB card's memory.

It needs no GPU: the driver is the stand-in of tests/stand-ins, which runs nothing, so there are no times.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from measure import ROOT, build, run

COUNTS = ["launches", "waits", "uploaded", "allocations", "modules"]
Reads = list[dict[str, int]]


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


def row(name: str, reads: Reads, step_read: int) -> str:
    """Over the last five steps. A step ends in a read of `step_read` bytes."""
    ends = [nth for nth, read in enumerate(reads) if read["read"] == step_read]
    first, last = reads[ends[-7]], reads[ends[-2]]
    counts = " | ".join(f"{(last[count] - first[count]) / 5:,.0f}" for count in COUNTS)
    return f"| {name} | {counts} | {last['modules']} | {last['peak'] / 2**20:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", help="stock-burn, if it is built already: that builds Burn again, with fusion")
    args = parser.parse_args()
    surefoot = build("bin", "surefoot")
    stock = args.stock or build("bin", "stock-burn", "--workspace", "--features", "stock-burn/fusion")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = stand_ins(folder)
        doctor = [surefoot, "doctor", "--device", "cuda", "--json"]
        report = json.loads(subprocess.run(doctor, env=os.environ | environment, capture_output=True).stdout)
        # The stand-in computes nothing, and so can't pass the self-test itself.
        Path(report["self_test"]["record"]).write_text('{"kernels": "bf16", "error": 0}')

        print(
            "| Trainer | Launches | Blocking reads | Bytes uploaded | Allocations | Compilations | Kernels | Peak MiB |"
        )
        print("|---" * 8 + "|")
        print(row("Stock Burn, f32", reads_of([stock], environment, folder / "stock"), 4))
        workload = ["--config=demo", "--device=cuda", "--set=data.size=256", "--set=model.widths=[16,32,64,128,256]"]
        for precision in ("f32", "bf16"):
            settings = [f"--set=train.precision={precision}", "--set=train.max_steps=12"]
            train = [surefoot, "train", *workload, *settings, "--out", str(folder / "run"), "--overwrite"]
            print(row(f"Surefoot, {precision}", reads_of(train, environment, folder / precision), 12))

        sweep = [surefoot, "bench", *workload, "--precisions=f32,bf16", "--seconds=0", "--json", "--out", name]
        print("\n| Precision | Batch | Simulated peak MiB |\n|---|---|---|")
        for found in json.loads(run(sweep, environment).stdout)["rows"]:
            peak = f"{found['peak_bytes'] / 2**20:,.0f}" if found["status"] == "ok" else "out of memory"
            print(f"| {found['precision']} | {found['batch_size']} | {peak} |")


if __name__ == "__main__":
    main()
