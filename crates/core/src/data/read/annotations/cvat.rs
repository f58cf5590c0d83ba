//! CVAT's own XML file, for images.

use super::{Described, category};
use crate::config::Size;
use crate::data::read::Fault;
use crate::data::read::shapes::{Drawing, Outline, Point, spans_of_runs};
use crate::{files, limits};
use roxmltree::{Document, Node};
use std::path::Path;
use std::str::FromStr;

fn number<T: FromStr>(node: Node, name: &str) -> Option<T> {
    node.attribute(name)?.trim().parse().ok()
}

fn points(shape: Node) -> Option<Vec<Point>> {
    let point = |text: &str| {
        let (x, y) = text.split_once(',')?;
        Some([x.trim().parse().ok()?, y.trim().parse().ok()?])
    };
    shape.attribute("points")?.split(';').map(point).collect()
}

fn outlines(shape: Node) -> Option<Vec<Outline>> {
    let pair = |x, y| Some([number(shape, x)?, number(shape, y)?]);
    let angle = number(shape, "rotation").map_or(0.0, f64::to_radians);
    Some(vec![match shape.tag_name().name() {
        "polygon" => Outline::Polygon(points(shape)?),
        "polyline" => Outline::Line(points(shape)?),
        "points" => return Some(points(shape)?.into_iter().map(|point| Outline::Line(vec![point])).collect()),
        "box" => Outline::rectangle(pair("xtl", "ytl")?, pair("xbr", "ybr")?).rotated(angle),
        "ellipse" => Outline::ellipse(pair("cx", "cy")?, pair("rx", "ry")?).rotated(angle),
        "mask" => {
            let runs =
                shape.attribute("rle")?.split(',').map(|run| run.trim().parse().ok()).collect::<Option<Vec<_>>>()?;
            let width = number(shape, "width").filter(|&width| width > 0)?;
            Outline::Patch { corner: pair("left", "top")?, width, spans: spans_of_runs(runs) }
        }
        _ => return None,
    }])
}

pub fn read(path: &Path) -> Result<Described, Fault> {
    let text = files::read_text(path, limits::JSON_BYTES)?;
    let document = Document::parse(&text)?;
    let named = |name: &'static str| document.descendants().filter(move |node| node.has_tag_name(name));
    if named("track").next().is_some() {
        return Err(Fault::unsupported("this is CVAT's export for video", "export it as \"CVAT for images\""));
    }
    let name_of = |label: Node| Some(label.children().find(|child| child.has_tag_name("name"))?.text()?.trim().into());
    let mut described = Described { categories: named("label").filter_map(name_of).collect(), images: vec![] };
    for (nth, image) in named("image").enumerate() {
        let name = image.attribute("name").ok_or_else(|| Fault::unreadable("an image in it has no name"))?;
        let size = number(image, "height").zip(number(image, "width")).map(|(height, width)| Size { height, width });
        let mut drawing = Drawing { size, number: nth, has_outlines: true, ..Drawing::default() };
        // A tag is of the whole image.
        let mut shapes = Vec::from_iter(image.children().filter(|node| node.is_element() && !node.has_tag_name("tag")));
        shapes.sort_by_key(|&shape| number::<i64>(shape, "z_order").unwrap_or(0));
        for shape in shapes {
            match shape.attribute("label").zip(outlines(shape)) {
                Some((label, outlines)) => {
                    drawing.shapes.extend(outlines.into_iter().map(|own| (category(label), own)))
                }
                None => {
                    let cause = format!("a CVAT {} can't be drawn as a mask", shape.tag_name().name());
                    drawing.refuse(Fault::unsupported(cause, "draw it as a polygon, or remove it").of(name));
                }
            }
        }
        described.images.push((name.into(), drawing));
    }
    Ok(described)
}
