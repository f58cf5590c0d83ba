//! A contact sheet: masks over their images, the suspects first.

use crate::data::discover::walk::SHEET_MARK;
use crate::data::write::picture::{COLOURS, shown};
use crate::data::{Census, IGNORE, Inspection, Sample};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::files;
use font8x8::legacy::BASIC_LEGACY;
use image::{Rgb, RgbImage, imageops};
use rayon::prelude::*;
use std::collections::HashMap;
use std::path::Path;

const MOST_TILES: usize = 48;
const COLUMNS: usize = 6;
const TILE: usize = 224;
const CAPTION: usize = 24;
const GAP: usize = 8;
const PAPER: Rgb<u8> = Rgb([24; 3]);

/// Returns how many samples the sheet shows, and how many of those are suspects.
pub fn write(inspection: &Inspection, path: &Path) -> Result<[usize; 2]> {
    let all = || inspection.faulty.iter().chain(&inspection.samples);
    if path.exists() && !files::starts_with_mark(path, SHEET_MARK) {
        return Err(Diagnostic::error(Code::OutputExists, "this file exists, and isn't an earlier sheet")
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
    let written = files::write_with(path, |file| {
        let mut png = png::Encoder::new(std::io::BufWriter::new(file), sheet.width(), sheet.height());
        png.set_color(png::ColorType::Rgb);
        // So that a sheet in the data folder isn't taken for data.
        png.add_text_chunk("Title".into(), SHEET_MARK.into())?;
        let mut png = png.write_header()?;
        Ok(png.write_image_data(&sheet).and_then(|()| png.finish())?)
    });
    written.map_err(|cause| Diagnostic::cannot_write(path, cause))?;
    Ok([tiles.len(), suspects.len()])
}

fn tile(inspection: &Inspection, census: &Census, sample: &Sample, code: Option<Code>) -> Option<RgbImage> {
    let image = inspection.decoder().image(&sample.pair).ok()?;
    let mask = inspection.decoder().mask(&sample.pair.mask, image.size, &sample.facts.place).ok()?;
    // Without a label map, each stored value gets a colour of its own.
    let label = |value| match &inspection.reading {
        Some(reading) => reading.labels.label(value).unwrap_or(IGNORE),
        None => {
            census.values.keys().take(IGNORE.into()).position(|known| *known == value).map_or(IGNORE, |rank| rank as u8)
        }
    };
    let labels = mask.to_labels(image.size, &mask.values.iter().map(label).collect::<Vec<_>>());
    let (picture, [labels]) = shown(&image, sample.facts.place.volume(), [&labels], TILE);
    let picture = picture.painted(&labels).0;
    let mut tile = RgbImage::from_pixel(TILE as u32, (TILE + CAPTION) as u32, PAPER);
    imageops::replace(&mut tile, &picture, 0, TILE as i64 - i64::from(picture.height()));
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
