"""MODEL IMAGES PROBABILITIES: prints how far ONNX Runtime's probabilities are from those in the folder."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image

model, images, probabilities = sys.argv[1:]
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model)
differences = []
for path in Path(images).iterdir():
    image = np.asarray(Image.open(path), np.float32).transpose(2, 0, 1)
    found = session.run(["probabilities"], {"image": np.stack([image[:, ::-1] / 2, image])})[0][1]
    expected = np.atleast_3d(np.load(Path(probabilities, f"{path.stem}.npy"))).transpose(2, 0, 1)
    assert found.shape == expected.shape
    differences.append(np.abs(found - expected).max())
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
print(json.dumps({"images": len(differences), "difference": float(np.max(differences)), "classes": classes}))
