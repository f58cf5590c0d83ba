//! GeoTIFFs, with masks that are GeoTIFFs or GeoJSON.

use crate::support::*;
use proptest::prelude::*;
use serde_json::{Value, json};
use surefoot_core::data::IGNORE;
use surefoot_core::diagnostic::Code;
use tiff::encoder::colortype::Gray16;
use tiff::tags::Tag;

const UTM: u16 = 32616;

#[derive(Clone, Copy)]
struct Map {
    side: u32,
    metres: f64,
    /// East and north, of the top left.
    corner: [f64; 2],
    epsg: u16,
    no_data: Option<u16>,
}

const TILE: Map = Map { side: SIDE, metres: 0.5, corner: [733_000.0, 3_725_000.0], epsg: UTM, no_data: None };

impl Map {
    fn file(self, value: impl Fn(u32, u32) -> u16) -> Vec<u8> {
        let mut file = std::io::Cursor::new(Vec::new());
        let mut encoder = tiff::encoder::TiffEncoder::new(&mut file).unwrap();
        let mut page = encoder.new_image::<Gray16>(self.side, self.side).unwrap();
        let tags = page.encoder();
        tags.write_tag(Tag::ModelPixelScaleTag, &[self.metres, self.metres, 0.0][..]).unwrap();
        tags.write_tag(Tag::ModelTiepointTag, &[0.0, 0.0, 0.0, self.corner[0], self.corner[1], 0.0][..]).unwrap();
        tags.write_tag(Tag::GeoKeyDirectoryTag, &[1, 1, 0, 1, 3072, 0, 1, self.epsg][..]).unwrap();
        if let Some(value) = self.no_data {
            tags.write_tag(Tag::GdalNodata, &*value.to_string()).unwrap();
        }
        page.write_data(&Vec::from_iter((0..self.side * self.side).map(|nth| value(nth % self.side, nth / self.side))))
            .unwrap();
        file.into_inner()
    }

    fn photo(self, number: u32) -> Vec<u8> {
        let photo = photo(number);
        self.file(|x, y| photo[(x, y)][1].into())
    }

    /// Between these edges of its pixels.
    fn ring(self, low: f64, high: f64) -> Value {
        let at = |x: f64, y: f64| [self.corner[0] + x * self.metres, self.corner[1] - y * self.metres];
        json!([at(low, low), at(high, low), at(high, high), at(low, high), at(low, low)])
    }
}

fn collection(epsg: Option<u16>, features: &[(Value, Value)]) -> String {
    let feature = |(properties, rings): &(Value, Value)| json!({"type": "Feature", "properties": properties, "geometry": {"type": "Polygon", "coordinates": rings}});
    let crs = epsg.map(|code| json!({"type": "name", "properties": {"name": format!("urn:ogc:def:crs:EPSG::{code}")}}));
    json!({"type": "FeatureCollection", "crs": crs, "features": Vec::from_iter(features.iter().map(feature))})
        .to_string()
}

fn first_labels(project: &Project, config: &str) -> Vec<u8> {
    let data = project.check(config).into_checked().unwrap_or_else(|failure| panic!("{failure}"));
    data.load_labels(&data.samples[0], &data.reading().labels, data.samples[0].facts.image.size).unwrap()
}

fn count(labels: &[u8], label: u8) -> usize {
    labels.iter().filter(|&&own| own == label).count()
}

#[test]
fn one_geojson_serves_all_tiles_by_position() {
    let east = Map { corner: [TILE.corner[0] + 32.0, TILE.corner[1]], ..TILE };
    let features = [
        (json!({"class": "pond"}), json!([TILE.ring(2.0, 12.0), TILE.ring(4.0, 7.0)])),
        (json!({"class": "roof"}), json!([east.ring(-3.0, 5.0)])),
    ];
    let project = Project::empty();
    project.write("west.tif", TILE.photo(0)).write("east.tif", east.photo(1));
    for epsg in [Some(UTM), None] {
        let inspection = project.write("all.geojson", collection(epsg, &features)).check("data.val_fraction = 0");
        assert_eq!((&names(&inspection)[1..], &pixels(&inspection)[1..]), (&["pond", "roof"][..], &[91, 8 * 5][..]));
    }
}

#[test]
fn another_projection_is_named_with_a_way_to_convert_it() {
    let project = Project::empty();
    let in_degrees = json!([[[-84.5, 33.6], [-84.4, 33.6], [-84.4, 33.7], [-84.5, 33.6]]]);
    project.write("a.tif", TILE.photo(0)).write("a.geojson", collection(None, &[(json!({}), in_degrees)]));
    assert_says(&project.stops("", Code::Geometry).0, &["a.geojson", "EPSG:4326", "EPSG:32616", "ogr2ogr"]);
    project.write("a.geojson", collection(Some(UTM), &[(json!({}), json!([TILE.ring(100.0, 110.0)]))]));
    assert_says(&project.stops("", Code::Misplaced).0, &["none of its polygons"]);

    project.remove("a.geojson").write("a_mask.tif", Map { epsg: 3857, ..TILE }.file(|x, _| (x < 9).into()));
    assert_says(&project.stops("", Code::Geometry).0, &["a_mask.tif", "EPSG:3857", "gdalwarp"]);
}

#[test]
fn a_mask_is_laid_on_by_position_and_labels_nothing_where_it_ends() {
    let coarse = Map { side: 40, metres: 1.0, corner: [TILE.corner[0] + 2.0, TILE.corner[1] + 4.0], ..TILE };
    let project = Project::empty();
    project.write("a.tif", TILE.photo(0)).write("a_mask.tif", coarse.file(|x, y| (x < 5 && y < 10).into()));
    let labels = first_labels(&project, "");
    assert_eq!([1, IGNORE].map(|label| count(&labels, label)), [10 * 12, 4 * 64]);
    assert_eq!(labels[3..15], [IGNORE, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0]);

    project.write("a_mask.tif", Map { corner: coarse.corner, ..TILE }.file(|x, y| (x < 5 && y < 10).into()));
    project.asks("", Code::Misplaced);
}

#[test]
fn no_data_in_an_image_or_a_mask_counts_in_no_loss() {
    let photo = photo(0);
    let project = Project::empty();
    project
        .write("a.tif", Map { no_data: Some(0), ..TILE }.file(|x, y| if y < 6 { 0 } else { photo[(x, y)][1].into() }));
    project.write("a_mask.tif", Map { no_data: Some(9), ..TILE }.file(|x, y| if y > 61 { 9 } else { (x < 8).into() }));
    let labels = first_labels(&project, "");
    assert_eq!([1, IGNORE].map(|label| count(&labels, label)), [8 * 56, 8 * 64]);
    project.reads("data.val_fraction = 0");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_rings(rings in proptest::collection::vec(proptest::collection::vec(proptest::collection::vec(prop_oneof![9 => -30.0..60.0, 1 => any::<f64>()], 1..4), 0..6), 0..3)) {
        let project = Project::empty();
        project.write("a.tif", Map { side: 16, corner: [0.0, 8.0], ..TILE }.photo(0));
        crate::hostile::survives(&project, "a.geojson", collection(Some(UTM), &[(json!({"class": 1}), json!(rings))]))?;
    }

    #[test]
    fn any_georeferencing(metres in prop_oneof![-2.0..2.0, any::<f64>()], east in prop_oneof![-9.0..9.0, any::<f64>()], north in -9.0..9.0) {
        let project = Project::empty();
        project.write("a.tif", Map { side: 16, corner: [0.0; 2], ..TILE }.photo(0));
        crate::hostile::survives(&project, "a_mask.tif", Map { side: 12, metres, corner: [east, north], ..TILE }.file(|x, _| (x % 2) as u16))?;
    }
}
