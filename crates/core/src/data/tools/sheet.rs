//! A contact sheet: masks over their images, the suspects first.

use crate::config::Size;
use crate::data::{Census, IGNORE, Inspection, Sample};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::files;
use font8x8::legacy::BASIC_LEGACY;
use image::{ImageFormat, Rgb, RgbImage, imageops};
use rayon::prelude::*;
use std::collections::HashMap;
use std::io::{self, Cursor};
use std::path::Path;

const MOST_TILES: usize = 48;
const COLUMNS: usize = 6;
const TILE: usize = 224;
const CAPTION: usize = 24;
const GAP: usize = 8;
const PAPER: Rgb<u8> = Rgb([24; 3]);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [[u8; 3]; 7] =
    [[86, 180, 233], [230, 159, 0], [0, 158, 115], [240, 228, 66], [204, 121, 167], [0, 114, 178], [213, 94, 0]];

/// Returns how many samples the sheet shows, and how many of those are suspects.
pub fn write(inspection: &Inspection, path: &Path) -> Result<[usize; 2]> {
    let all = || inspection.faulty.iter().chain(&inspection.samples);
    let target = path.canonicalize().ok();
    if target.is_some() && all().flat_map(|sample| sample.pair.paths()).any(|file| file.canonicalize().ok() == target) {
        return Err(Diagnostic::error(Code::OutputExists, "the sheet would overwrite the data")
            .file(path.display())
            .help("choose another name")
            .into());
    }
    let mut findings: Vec<_> =
        inspection.diagnostics.0.iter().filter(|finding| finding.severity > Severity::Note).collect();
    // A finding about few files says more about each of them.
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.files.len()));
    let codes: HashMap<_, _> = findings
        .iter()
        .flat_map(|finding| finding.files.iter().map(|(file, _)| (file.as_str(), (finding.files.len(), finding.code))))
        .collect();
    let suspicion = |sample: &Sample| {
        let files = [sample.pair.image.to_string(), sample.pair.mask.to_string(), sample.pair.image.container()];
        files
            .iter()
            .take(if inspection.faulty.iter().any(|faulty| std::ptr::eq(faulty, sample)) { 3 } else { 2 })
            .filter_map(|file| codes.get(file.as_str()))
            .min()
            .copied()
    };
    let (mut suspects, others): (Vec<_>, Vec<_>) =
        all().map(|sample| (suspicion(sample), sample)).partition(|(code, _)| code.is_some());
    suspects.sort_by_key(|(code, _)| *code);
    suspects.truncate(MOST_TILES);
    let step = others.len().div_ceil((MOST_TILES - suspects.len()).max(1)).max(1);
    let shown: Vec<_> = suspects.iter().chain(others.iter().step_by(step)).take(MOST_TILES).collect();

    let census = Census::new(&inspection.samples);
    let tiles: Vec<_> = shown
        .par_iter()
        .filter_map(|(code, sample)| tile(inspection, &census, sample, code.map(|(_, code)| code)))
        .collect();
    let corner = |index: usize| [GAP + index % COLUMNS * (TILE + GAP), GAP + index / COLUMNS * (TILE + CAPTION + GAP)];
    let [width, height] = [GAP + COLUMNS * (TILE + GAP), corner(tiles.len().next_multiple_of(COLUMNS))[1]];
    let mut sheet = RgbImage::from_pixel(width as u32, height as u32, PAPER);
    for (index, tile) in tiles.iter().enumerate() {
        imageops::replace(&mut sheet, tile, corner(index)[0] as i64, corner(index)[1] as i64);
    }
    let mut png = Cursor::new(Vec::new());
    let written = sheet
        .write_to(&mut png, ImageFormat::Png)
        .map_err(io::Error::other)
        .and_then(|()| files::write(path, png.get_ref()));
    written.map_err(|cause| Diagnostic::cannot_write(path, cause))?;
    Ok([tiles.len(), suspects.len()])
}

fn tile(inspection: &Inspection, census: &Census, sample: &Sample, code: Option<Code>) -> Option<RgbImage> {
    let image = inspection.decoder().image(&sample.pair).ok()?;
    let mask = inspection.decoder().mask(&sample.pair.mask, image.size).ok()?;
    let fit = |side: usize| (side * TILE / image.size.height.max(image.size.width)).max(1);
    let size = Size { height: fit(image.size.height), width: fit(image.size.width) };
    // Without a label map, each stored value gets a colour of its own.
    let label = |value| match &inspection.reading {
        Some(reading) => reading.labels.label(value).unwrap_or(IGNORE),
        None => {
            census.values.keys().take(IGNORE.into()).position(|known| *known == value).map_or(IGNORE, |rank| rank as u8)
        }
    };
    let labels = mask.to_labels(size, &mask.values.iter().map(label).collect::<Vec<_>>());
    let ([low, high], image) = (image.range(), image.resized(size));

    let mut tile = RgbImage::from_pixel(TILE as u32, (TILE + CAPTION) as u32, PAPER);
    for (pixel, &label) in labels.iter().enumerate() {
        let (y, x) = (pixel / size.width, pixel % size.width);
        let neighbours = [
            pixel.checked_sub(size.width),
            x.checked_sub(1).map(|_| pixel - 1),
            (x + 1 < size.width).then_some(pixel + 1),
            Some(pixel + size.width),
        ];
        let on_outline =
            neighbours.into_iter().flatten().any(|other| labels.get(other).is_some_and(|&other| other != label));
        let (paint, cover) = match label {
            0 => ([0; 3], 0.0),
            IGNORE => ([255; 3], if (x + y) % 4 == 0 { 0.9 } else { 0.0 }),
            _ => (COLOURS[usize::from(label - 1) % COLOURS.len()], if on_outline { 1.0 } else { 0.35 }),
        };
        let shade = |channel: usize| {
            255.0 * (image.values.get(pixel * image.channels + channel.min(image.channels - 1)) - low) / (high - low)
        };
        let blend = |channel: usize| {
            (cover * f32::from(paint[channel]) + (1.0 - cover) * f32::from(shade(channel) as u8)) as u8
        };
        tile.put_pixel(x as u32, (TILE - size.height + y) as u32, Rgb([0, 1, 2].map(blend)));
    }
    let name: Vec<_> = sample.pair.name.chars().collect();
    write_line(&mut tile, TILE + 3, &String::from_iter(&name[name.len().saturating_sub(TILE / 8)..]), [220; 3]);
    write_line(
        &mut tile,
        TILE + 14,
        &code.map(|code| format!("suspect: {}", code.id())).unwrap_or_default(),
        COLOURS[1],
    );
    Some(tile)
}

fn write_line(tile: &mut RgbImage, top: usize, text: &str, colour: [u8; 3]) {
    for (column, letter) in text.chars().enumerate() {
        let glyph = BASIC_LEGACY.get(letter as usize).unwrap_or(&BASIC_LEGACY[usize::from(b'?')]);
        for (y, x) in (0..64).map(|dot| (dot / 8, dot % 8)).filter(|&(y, x)| glyph[y] >> x & 1 == 1) {
            tile.put_pixel((8 * column + x) as u32, (top + y) as u32, Rgb(colour));
        }
    }
}
