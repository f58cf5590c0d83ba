"""MODEL VOLUME PROBABILITIES: prints how far ONNX Runtime's probabilities are from those in the file."""

import sys

import numpy as np
import onnx
import onnxruntime
import SimpleITK

model, volume, probabilities = sys.argv[1:]
onnx.checker.check_model(model, full_check=True)
voxels = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(volume)).astype(np.float32)
found = onnxruntime.InferenceSession(model).run(["probabilities"], {"image": voxels[None, None]})[0][0, 0]
expected = np.load(probabilities)
assert found.shape == expected.shape and np.ptp(expected) > 0.01
print(np.abs(found - expected).max())
