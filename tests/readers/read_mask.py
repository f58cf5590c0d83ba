"""MODEL IMAGE MASK RUNTIME...: prints in how many pixels each runtime's mask differs from that one."""

import json
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
from PIL import Image

model, image, mask, *runtimes = sys.argv[1:]
onnx.checker.check_model(model, full_check=True)
pixels = np.asarray(Image.open(image), np.float32).transpose(2, 0, 1)[None].copy()
expected = np.asarray(Image.open(mask))
assert len(np.unique(expected)) > 1, "the mask has one value"


def by_opencv():
    net = cv2.dnn.readNetFromONNX(model)
    net.setInput(pixels)
    return net.forward("mask")


def by_onnxruntime():
    return onnxruntime.InferenceSession(model).run(["mask"], {"image": pixels})[0]


masks = [{"opencv": by_opencv, "onnxruntime": by_onnxruntime}[runtime]() for runtime in runtimes]
print(json.dumps([int((found[0, 0] != expected).sum()) for found in masks]))
