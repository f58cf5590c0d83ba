//! Files that name the classes, as labelling tools export them.

use super::conventions::{ClassList, IGNORE_NAME, numbered};
use super::walk::{Entry, Kind};
use crate::config::{MaskValue, Selector};
use crate::data::read::annotations::is_background;
use crate::data::read::table::Table;
use crate::{files, limits};

pub fn is_list(entry: &Entry) -> bool {
    ["class_names.txt", "classes.txt", "labels.txt", "obj.names"].contains(&&*entry.file_name().to_lowercase())
}

fn lines(entry: &Entry) -> Vec<String> {
    let text = files::read_text(entry.path(), limits::TEXT_BYTES).unwrap_or_default();
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}

/// A name on each line.
pub fn list(entries: &[Entry]) -> Option<Vec<String>> {
    let mut names = lines(entries.iter().find(|entry| is_list(entry))?);
    names.retain(|name| name != IGNORE_NAME);
    Some(names)
}

type Coloured = (String, [u8; 3]);

fn colour<'a>(levels: impl Iterator<Item = &'a str>) -> Option<[u8; 3]> {
    levels.map(|level| level.trim().parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// CVAT's labelmap.txt: `name:r,g,b:parts:actions`.
fn of_label_map(line: &str) -> Option<Coloured> {
    let mut fields = line.split(':');
    Some((fields.next()?.trim().into(), colour(fields.next()?.split(','))?))
}

/// label_colors.txt: `r g b name`.
fn of_label_colours(line: &str) -> Option<Coloured> {
    let words = Vec::from_iter(line.split_whitespace());
    let (levels, name) = words.split_at_checked(3)?;
    Some((name.join(" "), colour(levels.iter().copied())?))
}

/// The masks may hold the positions in the list, or the colours.
fn by_index_or_colour(mut classes: Vec<Coloured>, numbers_background_first: bool) -> Vec<ClassList> {
    let as_listed = numbered(classes.iter().map(|(name, _)| name));
    classes.sort_by_key(|(name, _)| !is_background(name));
    let by_index = if numbers_background_first { numbered(classes.iter().map(|(name, _)| name)) } else { as_listed };
    classes.sort_by_key(|(name, colour)| (!is_background(name), *colour != [0; 3]));
    vec![by_index, classes.into_iter().map(|(name, rgb)| (name, Selector::One(MaskValue::colour(rgb)))).collect()]
}

/// Roboflow's `Pixel Value, Class`, or `name, r, g, b`.
fn of_table(entry: &Entry) -> Option<Vec<ClassList>> {
    const NAME: &[&str] = &["class", "name", "label"];
    let table = Table::read(entry.path(), &[NAME]).ok()??;
    let name = table.column(NAME);
    if let [Some(red), Some(green), Some(blue)] =
        [["r", "red"], ["g", "green"], ["b", "blue"]].map(|names| table.column(&names))
    {
        let classes = table
            .rows
            .iter()
            .map(|row| Some((row.cell(name).into(), colour([red, green, blue].map(|at| row.cell(at)).into_iter())?)));
        return Some(by_index_or_colour(classes.collect::<Option<_>>()?, false));
    }
    let value = table.column(&["pixelvalue", "value", "index", "id"])?;
    let classes =
        table.rows.iter().map(|row| Some((row.cell(name).into(), Selector::whole(row.cell(value).parse().ok()?))));
    Some(vec![classes.collect::<Option<_>>()?])
}

/// For masks that are pictures.
pub fn candidates(entries: &[Entry]) -> Vec<ClassList> {
    let of_file = |entry: &Entry| {
        let coloured =
            |read: fn(&str) -> Option<Coloured>| lines(entry).iter().map(|line| read(line)).collect::<Option<_>>();
        match &*entry.file_name().to_lowercase() {
            "labelmap.txt" => Some(by_index_or_colour(coloured(of_label_map)?, true)),
            "label_colors.txt" | "label_colours.txt" => Some(by_index_or_colour(coloured(of_label_colours)?, false)),
            name if entry.kind == Kind::Table && (name.contains("class") || name.contains("label_")) => of_table(entry),
            _ => None,
        }
    };
    let files = entries.iter().filter(|entry| matches!(entry.kind, Kind::Text | Kind::Table));
    let mut candidates = Vec::from_iter(files.filter_map(of_file).flatten());
    candidates.retain(|classes| (2..=limits::CLASSES).contains(&classes.len()));
    candidates
}
