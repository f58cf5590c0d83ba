//! GeoJSON's polygons, laid on a map by their positions.

use super::{category, read_json};
use crate::config::{MaskValue, Size};
use crate::data::read::Fault;
use crate::data::read::place::{Place, Projection};
use crate::data::read::shapes::{Drawing, Outline, Point};
use crate::data::read::volume::Grid;
use geojson::{Feature, GeoJson, GeometryValue, JsonObject, PolygonType};
use serde_json::Value;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The properties that may give a feature's class. Without one, it is foreground.
const CLASS_PROPERTIES: [&str; 5] = ["class", "class_name", "classname", "label", "category"];

#[derive(Debug)]
struct Polygon {
    class: MaskValue,
    /// The outline, then the holes.
    rings: Vec<Vec<Point>>,
    bounds: [Point; 2],
}

#[derive(Debug)]
struct Polygons {
    all: Vec<Polygon>,
    projection: Option<Projection>,
}

/// A file that is read once, when it is first needed.
#[derive(Debug)]
pub struct Features {
    pub path: PathBuf,
    /// It serves several images, so most of it lies outside each.
    is_shared: bool,
    polygons: OnceLock<Result<Polygons, Fault>>,
}

impl Hash for Features {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.path, self.is_shared).hash(state);
    }
}

fn bounds(points: impl Iterator<Item = Point>) -> [Point; 2] {
    points.fold([[f64::MAX; 2], [f64::MIN; 2]], |[low, high], [x, y]| {
        [[low[0].min(x), low[1].min(y)], [high[0].max(x), high[1].max(y)]]
    })
}

fn class(properties: Option<&JsonObject>) -> MaskValue {
    let named =
        |name: &&str| properties?.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
    match CLASS_PROPERTIES.iter().find_map(named) {
        Some((_, Value::String(name))) if !name.is_empty() => category(name),
        Some((_, Value::Number(number))) => {
            number.as_i64().map_or_else(|| category(&number.to_string()), MaskValue::whole)
        }
        _ => MaskValue::whole(1),
    }
}

fn polygons(geometry: GeometryValue) -> Result<Vec<PolygonType>, Fault> {
    match geometry {
        GeometryValue::Polygon { coordinates } => Ok(vec![coordinates]),
        GeometryValue::MultiPolygon { coordinates } => Ok(coordinates),
        GeometryValue::GeometryCollection { geometries } => {
            Ok(geometries.into_iter().map(|own| polygons(own.value)).collect::<Result<Vec<_>, _>>()?.concat())
        }
        _ => Err(Fault::unsupported(
            "GeoJSON's points and lines have no width",
            "make polygons of them: geopandas.read_file(\"IN\").buffer(METRES).to_file(\"OUT.geojson\")",
        )),
    }
}

fn stated_projection(members: Option<&JsonObject>) -> Option<Projection> {
    let name = members?.get("crs")?["properties"]["name"].as_str()?;
    match name.rsplit([':', '/']).next()? {
        "CRS84" => Some(Projection::DEGREES),
        code => code.parse().ok().map(Projection::Epsg),
    }
}

fn read(path: &Path) -> Result<Polygons, Fault> {
    let (features, stated) = match read_json(path)? {
        GeoJson::FeatureCollection(all) => (all.features, stated_projection(all.foreign_members.as_ref())),
        GeoJson::Feature(one) => (vec![one.clone()], stated_projection(one.foreign_members.as_ref())),
        GeoJson::Geometry(one) => (vec![Feature::from(one)], None),
    };
    let mut all = Vec::new();
    for Feature { geometry, properties, .. } in features {
        for rings in geometry.map(|own| polygons(own.value)).transpose()?.unwrap_or_default() {
            let ring =
                |ring: &Vec<geojson::Position>| ring.iter().map(|at| at.as_slice().first_chunk().copied()).collect();
            let rings: Option<Vec<Vec<Point>>> = rings.iter().map(ring).collect();
            let rings = rings.ok_or_else(|| Fault::unreadable("a position in it has fewer than two numbers"))?;
            all.push(Polygon {
                class: class(properties.as_ref()),
                bounds: bounds(rings.iter().flatten().copied()),
                rings,
            });
        }
    }
    // Many programs write metres without saying so.
    let could_be_degrees =
        !all.is_empty() && all.iter().flat_map(|own| own.bounds).all(|[x, y]| x.abs() <= 180.0 && y.abs() <= 90.0);
    Ok(Polygons {
        projection: stated.or(could_be_degrees.then_some(Projection::DEGREES)).filter(|_| !all.is_empty()),
        all,
    })
}

impl Features {
    pub fn new(path: PathBuf, is_shared: bool) -> Self {
        Self { path, is_shared, polygons: OnceLock::new() }
    }

    pub fn drawing(&self, image: &Place) -> Result<Drawing, Fault> {
        let &Place::Map(grid, wanted) = image else {
            let fix = "use the GeoTIFF that the polygons were drawn on, and not a copy that has lost its tags";
            return Err(Fault::geometry("GeoJSON needs an image that is georeferenced", fix));
        };
        let polygons = self.polygons.get_or_init(|| read(&self.path)).as_ref().map_err(Clone::clone)?;
        if let Some(own) = polygons.projection.filter(|own| own.contradicts(wanted)) {
            return Err(Fault::geometry(
                format!("the polygons are in {own}, and their image in {wanted}"),
                "convert them to the image's projection: ogr2ogr -t_srs EPSG:CODE OUT.geojson IN.geojson",
            ));
        }
        let [low, high] = extent(&grid);
        let touches =
            |own: &&Polygon| (0..2).all(|axis| own.bounds[0][axis] < high[axis] && own.bounds[1][axis] > low[axis]);
        let in_pixels = |&[x, y]: &Point| {
            let [_, row, column] = grid.index([x, y, 0.0]);
            [column + 0.5, row + 0.5]
        };
        let shape = |own: &Polygon| {
            (
                own.class.clone(),
                Outline::Rings(own.rings.iter().map(|ring| ring.iter().map(in_pixels).collect()).collect()),
            )
        };
        let shapes = Vec::from_iter(polygons.all.iter().filter(touches).map(shape));
        if shapes.is_empty() && !polygons.all.is_empty() && !self.is_shared {
            return Err(Fault::Misplaced {
                cause: "none of its polygons touches the image".into(),
                has_same_shape: false,
            });
        }
        Ok(Drawing { shapes, ..Drawing::default() }.largest_first())
    }
}

/// The lowest and the highest coordinates of a map.
fn extent(grid: &Grid) -> [Point; 2] {
    let Size { height, width } = grid.size();
    let edges = |len: usize| [-0.5, len as f64 - 0.5];
    let corners =
        edges(height).into_iter().flat_map(|row| edges(width).map(|column| grid.position([0.0, row, column])));
    bounds(corners.map(|[x, y, _]| [x, y]))
}
