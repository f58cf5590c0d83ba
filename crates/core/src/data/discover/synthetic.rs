//! The demo's data: round shapes, which are the foreground, among squares of the same colours.

use crate::cache::cannot_cache;
use crate::data::stamp;
use crate::diagnostic::Result;
use crate::files;
use crate::random::{self, Random};
use image::{DynamicImage, GrayImage, ImageFormat, Luma, Rgb, RgbImage};
use rand::RngExt;
use rayon::prelude::*;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

const SIDE: u32 = 96;

/// Of the files, when they were last found to be right.
const CHECKSUM: &str = ".surefoot-checksum";

/// Writes the pairs under `cache`, unless they are there already and sound, and returns their folder.
pub fn generate(pairs: usize, cache: &Path) -> Result<PathBuf> {
    let folder = cache.join(format!("synthetic-1-{pairs}"));
    let paths = |index: usize| ["images", "masks"].map(|side| folder.join(format!("{side}/{index:05}.png")));
    let checksum = || {
        let each = (0..pairs).into_par_iter().map(|index| stamp::digest(paths(index).map(|path| fs::read(path).ok())));
        stamp::digest(each.collect::<Vec<_>>()).to_string()
    };
    if fs::read_to_string(folder.join(CHECKSUM)).is_ok_and(|stored| stored == checksum()) {
        return Ok(folder);
    }
    let written = (0..pairs).into_par_iter().try_for_each(|index| {
        let (image, mask) = draw(&mut random::stream(0, "synthetic", [index as u64, 0]));
        let mut pictures = [DynamicImage::from(image), mask.into()].into_iter().zip(paths(index));
        pictures.try_for_each(|(picture, path)| {
            files::write_quickly(&path, |file| {
                let mut bytes = io::Cursor::new(Vec::new());
                picture.write_to(&mut bytes, ImageFormat::Png).map_err(io::Error::other)?;
                file.write_all(bytes.get_ref())
            })
        })
    });
    let recorded = written.and_then(|()| files::write(&folder.join(CHECKSUM), checksum()));
    recorded.map_err(|cause| cannot_cache(cache, cause))?;
    Ok(folder)
}

fn draw(random: &mut Random) -> (RgbImage, GrayImage) {
    let mut colour = |range: std::ops::Range<u8>| Rgb([(); 3].map(|()| random.random_range(range.clone())));
    let mut image = RgbImage::from_pixel(SIDE, SIDE, colour(20..100));
    let mut mask = GrayImage::new(SIDE, SIDE);
    let shapes = [false, true, false, true].map(|round| (round, colour(120..235)));
    for (round, colour) in shapes {
        let [centre_x, centre_y] = [(); 2].map(|()| random.random_range(8.0..SIDE as f32 - 8.0));
        let radius = random.random_range(7.0..16.0);
        let (sin, cos) = random.random_range(0.0..1.6_f32).sin_cos();
        for (x, y, pixel) in image.enumerate_pixels_mut() {
            let (dx, dy) = (x as f32 - centre_x, y as f32 - centre_y);
            let distance =
                if round { dx.hypot(dy) } else { 1.15 * (dx * cos + dy * sin).abs().max((dy * cos - dx * sin).abs()) };
            if distance < radius {
                *pixel = colour;
                mask.put_pixel(x, y, Luma([if round { 255 } else { 0 }]));
            }
        }
    }
    for value in image.iter_mut() {
        *value = value.saturating_add_signed(random.random_range(-20..=20));
    }
    (image, mask)
}
