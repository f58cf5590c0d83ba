"""Cuts DeepCrack into small crops of which 70% are empty, with under 1% of all pixels on a crack.

It needs Pillow and NumPy.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 96
EMPTY_SHARE = 0.7
# Of a crop that isn't empty. Less is a sliver at its edge.
CRACK_SHARES = (0.005, 0.05)
Crop = tuple[str, NDArray[np.uint8], NDArray[np.uint8]]


def crops(split: Path) -> list[Crop]:
    found = []
    for path in sorted((split / "images").iterdir()):
        image, mask = np.asarray(Image.open(path)), np.asarray(Image.open(split / "masks" / f"{path.stem}.png"))
        for top in range(0, mask.shape[0] - SIDE + 1, SIDE):
            for left in range(0, mask.shape[1] - SIDE + 1, SIDE):
                window = np.s_[top : top + SIDE, left : left + SIDE]
                found.append((f"{path.stem}_y{top}_x{left}.png", image[window], mask[window]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("deepcrack", type=Path, help="a folder with train/ and test/, each with images/ and masks/")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        cut = crops(args.deepcrack / split)
        cracked = [crop for crop in cut if CRACK_SHARES[0] <= (crop[2] > 0).mean() <= CRACK_SHARES[1]]
        empty = [crop for crop in cut if not crop[2].any()]
        wanted = round(len(cracked) * EMPTY_SHARE / (1 - EMPTY_SHARE))
        chosen = cracked + [empty[nth] for nth in random.permutation(len(empty))[:wanted]]
        for name, image, mask in chosen:
            for kind, pixels in (("images", image), ("masks", mask)):
                (args.out / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(args.out / split / kind / name)
        share = np.mean([(mask > 0).mean() for _, _, mask in chosen])
        print(f"{split}: {len(chosen)} crops, {len(chosen) - len(cracked)} empty, {share:.2%} crack")


if __name__ == "__main__":
    main()
