//! A map's objects as GeoJSON, along the edges of their pixels.

use super::outline::{Corner, rings};
use crate::data::{Grid, Projection};
use crate::metrics::objects::Objects;
use serde_json::{Value, json};

/// `planes` are a head's. The coordinates are the image's own, and `crs` says so, as GDAL's files do.
pub fn collection(planes: &[u8], grid: &Grid, projection: Projection, classes: &[String]) -> Value {
    let position = |&[x, y]: &Corner| {
        let [east, north, _] = grid.position([0.0, y as f64 - 0.5, x as f64 - 0.5]);
        [east, north]
    };
    let mut features = Vec::new();
    for (nth, plane) in planes.chunks_exact(grid.voxels()).enumerate() {
        let objects = Objects::new(plane, grid.size());
        for (object, runs) in objects.all.iter().zip(objects.runs_of_each()) {
            // An outline is traced clockwise, and GeoJSON's go the other way.
            let rings = rings(plane, grid.size(), &runs)
                .into_iter()
                .map(|ring| Vec::from_iter(ring.iter().rev().map(position)));
            features.push(json!({
                "type": "Feature",
                "properties": { "class": classes[nth + usize::from(object.class)], "pixels": object.pixels },
                "geometry": { "type": "Polygon", "coordinates": Vec::from_iter(rings) },
            }));
        }
    }
    let mut collection = json!({ "type": "FeatureCollection", "features": features });
    if let Projection::Epsg(code) = projection
        && projection != Projection::DEGREES
    {
        collection["crs"] =
            json!({ "type": "name", "properties": { "name": format!("urn:ogc:def:crs:EPSG::{code}") } });
    }
    collection
}
