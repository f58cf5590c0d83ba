"""IMAGES MASKS [TRUTHS]: asserts that each mask has its image's grid, and prints the mean scores against the truths."""

import json
import sys
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK
from scipy import ndimage


def read(path):
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path)


def scores(mask, truth):
    masks = [SimpleITK.GetArrayFromImage(volume) > 0 for volume in (mask, truth)]
    surfaces = [own & ~ndimage.binary_erosion(own) for own in masks]
    fields = [ndimage.distance_transform_edt(~own, truth.GetSpacing()[::-1]) for own in surfaces]
    distances = [fields[1][surfaces[0]], fields[0][surfaces[1]]]
    dice = 2 * np.logical_and(*masks).sum() / np.sum(masks)
    return dice, max(np.percentile(own, 95) for own in distances), np.mean(np.concatenate(distances) <= 2)


images, masks, *truths = map(Path, sys.argv[1:])
rows = []
for path in images.iterdir():
    written = masks / (f"{path.name}.nii.gz" if path.is_dir() else path.name)
    image, mask = read(path), read(written)
    assert image.GetSize() == mask.GetSize(), path
    for fact in ["GetOrigin", "GetSpacing", "GetDirection"]:
        assert np.allclose(getattr(image, fact)(), getattr(mask, fact)(), atol=1e-4), (path, fact)
    if ".nii" in path.name:
        theirs, ours = nibabel.load(path), nibabel.load(written)
        assert theirs.shape == ours.shape and np.array_equal(theirs.affine, ours.affine), path
        assert np.array_equal(ours.get_fdata().T, SimpleITK.GetArrayFromImage(mask)), path
    rows.append(scores(mask, read(truths[0] / path.name)) if truths else (0, 0, 0))
print(json.dumps({"masks": len(rows), **dict(zip(["dice", "hd95", "nsd"], np.mean(rows, 0), strict=True))}))
