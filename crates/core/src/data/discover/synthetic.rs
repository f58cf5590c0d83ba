//! The demo's data: round shapes, which are the foreground, among squares of the same colours.

use crate::diagnostic::Result;
use crate::random::{self, Random};
use image::{GrayImage, Luma, Rgb, RgbImage};
use rand::RngExt;
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::{fs, io};

const SIDE: u32 = 96;

/// Writes the pairs under `cache`, unless they are there already, and returns their folder.
pub fn generate(pairs: usize, cache: &Path) -> Result<PathBuf> {
    let folder = cache.join(format!("synthetic-1-{pairs}"));
    let write = || -> io::Result<()> {
        fs::create_dir_all(cache)?;
        let partial = tempfile::Builder::new().prefix(crate::files::PARTIAL).tempdir_in(cache)?;
        let [images, masks] = ["images", "masks"].map(|side| partial.path().join(side));
        fs::create_dir(&images).and_then(|()| fs::create_dir(&masks))?;
        (0..pairs).into_par_iter().try_for_each(|index| {
            let ((image, mask), name) =
                (draw(&mut random::stream(0, "synthetic", [index as u64, 0])), format!("{index:05}.png"));
            image.save(images.join(&name)).and_then(|()| mask.save(masks.join(&name))).map_err(io::Error::other)
        })?;
        fs::rename(partial.path(), &folder)
    };
    // If it fails because another process got there first, all is well.
    match (!folder.is_dir()).then(write) {
        Some(Err(cause)) if !folder.is_dir() => Err(crate::data::stamp::cannot_cache(cache, cause).into()),
        _ => Ok(folder),
    }
}

fn draw(random: &mut Random) -> (RgbImage, GrayImage) {
    let mut colour = |range: std::ops::Range<u8>| Rgb([(); 3].map(|()| random.random_range(range.clone())));
    let (mut image, mut mask) = (RgbImage::from_pixel(SIDE, SIDE, colour(20..100)), GrayImage::new(SIDE, SIDE));
    let shapes = [false, true, false, true].map(|round| (round, colour(120..235)));
    for (round, colour) in shapes {
        let [centre_x, centre_y] = [(); 2].map(|()| random.random_range(8.0..SIDE as f32 - 8.0));
        let (radius, (sin, cos)) = (random.random_range(7.0..16.0), random.random_range(0.0..1.6_f32).sin_cos());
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
    image.iter_mut().for_each(|value| *value = value.saturating_add_signed(random.random_range(-20..=20)));
    (image, mask)
}
