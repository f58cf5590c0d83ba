"""Running a contender in a process of its own, and building Surefoot's."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    stdout: str


def run(command: list[str], environment: dict[str, str] | None = None) -> Run:
    """Peak memory is the process's largest resident size, as Linux reports it."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=os.environ | (environment or {})
    ) as process:
        stdout = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(command)}")
    return Run(time.perf_counter() - start, usage.ru_maxrss * 1024, stdout)


def build(kind: str, name: str, *options: str) -> str:
    """The path of a `bin` or a `bench`."""
    command = ["cargo", "build", "--release", f"--{kind}", name, "--message-format", "json-render-diagnostics"]
    lines = subprocess.check_output([*command, *options], cwd=ROOT, text=True).splitlines()
    built = [message for message in map(json.loads, lines) if message.get("executable")]
    return next(str(message["executable"]) for message in built if message["target"]["name"] == name)
