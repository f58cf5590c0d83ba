"""MAP COMMAND...: makes a gap in the map, predicts it, and asserts that the mask and its polygons lie on the map."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio import features

source, *command = sys.argv[1:]
with rasterio.open(source) as original:
    profile, bands = original.profile | {"nodata": 0}, np.maximum(original.read(), 1)
bands[:, 100:150, 200:300] = 0
with rasterio.open("gap.tif", "w", **profile) as image:
    image.write(bands)
subprocess.run([*command, "gap.tif"], check=True, stdout=sys.stderr)

with rasterio.open("predictions/gap.tif") as written:
    assert (written.crs, written.transform, written.shape) == (profile["crs"], profile["transform"], bands.shape[1:])
    mask = written.read(1, masked=True)
assert np.array_equal(mask.mask, bands[0] == 0)

collection = json.loads(next(Path("predictions").rglob("gap.geojson")).read_text())
assert rasterio.CRS.from_user_input(collection["crs"]["properties"]["name"]) == profile["crs"]
shapes = [feature["geometry"] for feature in collection["features"]]
drawn = features.rasterize(shapes, mask.shape, transform=profile["transform"])
assert np.array_equal(drawn > 0, mask.filled(0) > 0)
print(json.dumps({"foreground": int(drawn.sum()), "no_data": int(mask.mask.sum())}))
