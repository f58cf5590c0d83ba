"""Trains 5,000 small steps on synthetic data, and prints the resident memory of both processes. Linux only."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from measure import build

SETTINGS = ["data.size=32", "train.epochs=125"]


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def main() -> None:
    command = [build("bin", "surefoot"), "train", "--config", "demo", "--device", "cpu"]
    print("| Step | Worker MB | Supervisor MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        command += ["--out", folder, *(f"--set={setting}" for setting in SETTINGS)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as parent:
            metrics, marks = Path(folder, "metrics.jsonl"), [200, 1000, 2000, 3000, 4000, 4960]
            while marks and parent.poll() is None:
                time.sleep(0.05)
                lines = metrics.read_text().splitlines() if metrics.exists() else []
                if lines and (step := json.loads(lines[-1])["step"]) >= marks[0]:
                    worker = int(subprocess.check_output(["pgrep", "-P", str(parent.pid)]))
                    print(f"| {step} | {resident_megabytes(worker):.1f} | {resident_megabytes(parent.pid):.1f} |")
                    marks.pop(0)


if __name__ == "__main__":
    main()
