"""Times `surefoot check` beside a Pillow and NumPy loop, and as synthetic data sets grow. Needs numpy and pillow."""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import Run, build, run

ROUNDS = 5
PILLOW_LOOP = """
import pathlib, sys, time
import numpy as np
from PIL import Image
root, start = pathlib.Path(sys.argv[1]), time.perf_counter()
for path in root.glob("images/*"):
    np.asarray(Image.open(path))
for path in root.glob("masks/*"):
    np.unique(np.asarray(Image.open(path)))
print(time.perf_counter() - start)
"""


def write_synthetic(folder: Path, numbers: range) -> None:
    # Imported here, in a process of its own, because a child's peak memory counts its parent's.
    import numpy as np
    from PIL import Image

    y, x = np.mgrid[:48, :64]
    for number in numbers:
        random = np.random.default_rng(number)
        blotches = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        blotches.resize((64, 48), Image.Resampling.BICUBIC).save(folder / f"images/{number}.jpg")
        disc = np.hypot(x - random.integers(15, 50), y - random.integers(15, 32)) < 10
        Image.fromarray(disc.astype(np.uint8) * 255).save(folder / f"masks/{number}.png")


def check(surefoot: str, folder: Path) -> tuple[Run, Run]:
    """With an empty cache, then again."""
    with tempfile.TemporaryDirectory() as cache:
        cold, repeat = (run([surefoot, "check", "--data", str(folder)], {"SUREFOOT_CACHE": cache}) for _ in range(2))
    return cold, repeat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder with images/ and masks/ at full size")
    photographs = parser.parse_args().photographs
    surefoot = build("bin", "surefoot")

    loop = [sys.executable, "-c", PILLOW_LOOP, str(photographs)]
    rounds = [(check(surefoot, photographs)[0].seconds, float(run(loop).stdout)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
    print(f"Photographs, cold: Surefoot {ours:.3f} s, Pillow and NumPy {theirs:.3f} s, {theirs / ours:.1f}× as fast\n")

    print("| Synthetic pairs | Cold s | Repeat s | Repeat, µs a pair | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, written = Path(name), 0
        for side in ("images", "masks"):
            (folder / side).mkdir()
        for pairs in (20_000, 200_000):
            writer = multiprocessing.Process(target=write_synthetic, args=(folder, range(written, pairs)))
            writer.start()
            writer.join()
            written = pairs
            time.sleep(2.5)  # Files that changed in the last two seconds are never cached.
            cold, repeat = check(surefoot, folder)
            peak = max(cold.peak_bytes, repeat.peak_bytes)
            times = f"{cold.seconds:.2f} | {repeat.seconds:.2f} | {1e6 * repeat.seconds / pairs:.0f}"
            print(f"| {pairs} | {times} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
