//! Copies of the masks that any trainer reads: 8-bit grey PNGs of class indices, with 255 for ignored pixels. A volume's
//! is a volume too.

use crate::data::discover::walk::without_extension;
use crate::data::{CheckedDataset, MaskFormat, MaskStyle, Sample};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::files;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::io::{self, BufWriter};
use std::path::{Component, Path, PathBuf};

fn format(sample: &Sample) -> MaskFormat {
    if sample.pair.image.is_volume() { MaskFormat::of(&sample.pair.image) } else { MaskFormat::Png }
}

/// The image's path under the folders that all images share, with its mask's ending.
fn names(samples: &[Sample]) -> Vec<PathBuf> {
    let parts = |sample: &Sample| {
        let path = Path::new(without_extension(sample.pair.file_name()));
        path.components().filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>()
    };
    let paths: Vec<_> = samples.iter().map(parts).collect();
    let shared = paths
        .first()
        .and_then(|first| first.ancestors().skip(1).find(|folder| paths.iter().all(|path| path.starts_with(folder))));
    let name = |(path, sample): (&PathBuf, &Sample)| {
        let mut name = path.strip_prefix(shared.unwrap_or(Path::new(""))).unwrap_or(path).as_os_str().to_owned();
        name.push(format!("{}.{}", sample.pair.image.numbered(""), format(sample).ending()));
        name.into()
    };
    paths.iter().zip(samples).map(name).collect()
}

/// Returns how many it wrote. `folder` must be new or empty.
pub fn write(data: &CheckedDataset, folder: &Path) -> Result<usize> {
    if folder.is_file() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        let error =
            Diagnostic::error(Code::OutputExists, "the folder for the masks isn't empty").file(folder.display());
        return Err(error.help("name a new folder: nothing is overwritten").into());
    }
    let mut by_name = BTreeMap::new();
    for (name, sample) in names(&data.samples).into_iter().zip(&data.samples) {
        if let Some(other) = by_name.insert(name, sample).filter(|other| other.pair.name != sample.pair.name) {
            let error = Diagnostic::error(Code::DoublePartner, "two images would give masks of one name");
            return Err(error.files([&other.pair.image, &sample.pair.image]).help("rename one of them").into());
        }
    }
    let folders = if data.plan.is_multilabel() { data.reading().labels.folders() } else { vec![String::new()] };
    by_name.par_iter().try_for_each(|(name, sample)| -> Result<()> {
        let size = sample.facts.mask.size;
        let planes = data.load_labels(sample, &data.reading().labels, size)?;
        folders.iter().zip(planes.chunks(size.pixels())).try_for_each(|(own, labels)| {
            let path = folder.join(own).join(name);
            let written = files::write_with(&path, |file| {
                if let grid @ Some(_) = sample.facts.place.volume() {
                    let style = MaskStyle::indices(data.reading().labels.classes.len());
                    return io::Write::write_all(
                        file,
                        &format(sample).encode(&sample.pair.image, grid, labels, size, &style)?,
                    );
                }
                let mut writer = BufWriter::new(file);
                PngEncoder::new(&mut writer)
                    .write_image(labels, size.width as u32, size.height as u32, ExtendedColorType::L8)
                    .map_err(io::Error::other)?;
                io::Write::flush(&mut writer)
            });
            written.map_err(|cause| Diagnostic::cannot_write(&path, cause).into())
        })
    })?;
    Ok(by_name.len())
}
