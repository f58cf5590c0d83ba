"""TRUTH PREDICTED: prints the foreground, detection and object scores of two folders of masks with classes 0 to 2."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn import metrics

truths, predictions = ([np.asarray(Image.open(path)) for path in sorted(Path(f).iterdir())] for f in sys.argv[1:])
planes = {c: [(t == c, p == c) for t, p in zip(truths, predictions, strict=True)] for c in (1, 2)}


def foreground(score):
    return np.mean([np.mean([score(t.flat, p.flat) for t, p in own if (t | p).any()]) for own in planes.values()])


def objects(plane):
    labels, count = ndimage.label(plane, np.ones((3, 3)))
    return [labels == nth + 1 for nth in range(count)]


pairs = [(objects(t), objects(p)) for own in planes.values() for t, p in own]
matched = sum((t & p).sum() / (t | p).sum() > 0.5 for true, found in pairs for t in true for p in found)
true, found = (sum(map(len, side)) for side in zip(*pairs, strict=True))
counts = metrics.confusion_matrix([t.any() for t in truths], [p.any() for p in predictions]).ravel().tolist()
scores = {
    "foreground": {"dice": foreground(metrics.f1_score), "iou": foreground(metrics.jaccard_score)},
    "detection": dict(zip(["true_negative", "false_positive", "false_negative", "true_positive"], counts, strict=True)),
    "objects": {"precision": matched / found, "recall": matched / true, "f1": 2 * matched / (true + found)},
}
print(json.dumps(scores))
