//! Faults that make a single pair unusable. Such pairs are taken out, so that the other checks can go on.

use crate::config::{NoData, Plan, setting};
use crate::data::discover::{name_under, side_settings};
use crate::data::read::fault::{Fault, FileFault};
use crate::data::read::pair::Part;
use crate::data::read::survey::{Facts, Sample};
use crate::data::read::volume::grid::sides;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use crate::words::{agree, count};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// An error with its way out or, once the user has taken that, a note.
fn unless_skipped(error: Diagnostic, skipped: bool, key: &str) -> Diagnostic {
    if skipped {
        return Diagnostic {
            files: error.files,
            ..Diagnostic::remark(Code::LeftOut, format!("left out: {}", error.message))
        };
    }
    error.fix("to leave these out, set", [setting(key, true)])
}

pub fn report_faults(mut faults: Vec<FileFault>, nothing_else: bool, plan: &Plan, diagnostics: &mut Diagnostics) {
    faults.dedup();
    let [mut of_machine, mut of_positions] = [(); 2].map(|()| Diagnostics::default());
    let mut unreadable = Vec::new();
    let mut unsupported = BTreeMap::<_, Vec<_>>::new();
    for (file, fault) in faults {
        match fault {
            Fault::Unreadable(cause) => unreadable.push((file, cause)),
            Fault::Unsupported { cause, fix } => unsupported.entry(fix).or_default().push((file, cause)),
            Fault::Geometry { .. } | Fault::Misplaced { .. } => of_positions.push(fault.diagnostic(&file)),
            Fault::Machine(fault) => of_machine.push(fault.diagnostic(&file)),
        }
    }
    diagnostics.extend(of_machine.merged().0);
    let damaged = (!unreadable.is_empty()).then(|| {
        let noun = if unreadable.iter().any(|(file, _)| file.ends_with(']')) { "picture" } else { "file" };
        let error = Diagnostic::error(Code::Unreadable, format!("{} can't be read", count(unreadable.len(), noun)));
        error.findings(unreadable).help("copy, download or export them again")
    });
    let refused = unsupported.into_iter().map(|(fix, files)| {
        let message = files[0].1.clone();
        let files = files.into_iter().map(|(file, cause)| (file, if cause == message { String::new() } else { cause }));
        Diagnostic::error(Code::Unsupported, &message).findings(files).help(fix)
    });
    diagnostics.extend(damaged.into_iter().chain(refused).chain(of_positions.merged().0).map(|error| {
        if nothing_else { error } else { unless_skipped(error, plan.data.skip.unreadable, "data.skip_unreadable") }
    }));
}

/// Returns the samples that it takes out.
pub fn screen(samples: &mut Vec<Sample>, plan: &Plan, diagnostics: &mut Diagnostics) -> Vec<Sample> {
    let mut take =
        |is_bad: fn(&Facts) -> bool| samples.extract_if(.., |sample| is_bad(&sample.facts)).collect::<Vec<_>>();
    let mislabelled = take(|facts| {
        facts.image.size != facts.mask.size && is_turned(facts) && facts.image.size.transposed() == facts.mask.size
    });
    let mismatched = take(|facts| facts.image.size != facts.mask.size);
    let not_finite = take(|facts| facts.image.not_finite.is_some());
    let blank = take(|facts| {
        facts.image.range == [0.0; 2] && matches!(&facts.mask.tallies[..], [only] if only.value.as_whole() == Some(0))
    });

    if !mislabelled.is_empty() {
        diagnostics.push(
            Diagnostic::error(
                Code::Orientation,
                format!(
                    "{} their masks only if their EXIF orientation is ignored",
                    match mislabelled.len() {
                        1 => "1 image fits".into(),
                        number => format!("{number} images fit"),
                    }
                ),
            )
            .findings(mislabelled.iter().map(sizes))
            .note("viewers turn such an image; the masks seem to have been drawn on it unturned")
            .fix("if so, set", [setting("data.orientation", "stored")]),
        );
    }
    if !mismatched.is_empty() {
        let message = format!(
            "{} {} in size from the image",
            count(mismatched.len(), "mask"),
            agree(mismatched.len(), "differs", "differ")
        );
        let mut error = Diagnostic::error(Code::SizeMismatch, message).findings(mismatched.iter().map(sizes));
        if are_only_resized(&mismatched) {
            error =
                error.fix("if they show the whole image at another scale, set", [setting("data.resize_masks", true)]);
        }
        error =
            error.help("export each mask again at its image's size; stretching a cropped one would move its labels");
        diagnostics.push(unless_skipped(error, plan.data.skip.mismatched, "data.skip_mismatched"));
    }
    if !not_finite.is_empty() {
        let place = |sample: &Sample| {
            sample
                .facts
                .image
                .not_finite
                .map(|(value, [y, x])| (sample.pair.image.to_string(), format!("{value:e} at row {y}, column {x}")))
        };
        let message = format!(
            "{} {} NaN, infinite or huge values",
            count(not_finite.len(), "image"),
            agree(not_finite.len(), "holds", "hold")
        );
        let error = Diagnostic::error(Code::NotFinite, message)
            .findings(not_finite.iter().filter_map(place))
            .note("one such pixel turns the loss and every weight into NaN")
            .fix(
                "if they mean \"no data\", read them as the image's lowest real value",
                [no_data_line(&not_finite, plan)],
            );
        diagnostics.push(unless_skipped(error, plan.data.skip.unreadable, "data.skip_unreadable"));
    }
    if !blank.is_empty() {
        diagnostics.push(blanks(&blank, samples.is_empty(), plan));
    }
    diagnostics.extend(turned(samples, plan));
    [mislabelled, mismatched, not_finite, blank].concat()
}

fn no_data_line(samples: &[Sample], plan: &Plan) -> String {
    const MOST: usize = 8;
    let mut values = plan.image_options().no_data.clone();
    for (value, _) in samples.iter().filter_map(|sample| sample.facts.image.not_finite) {
        values.extend(Some(NoData(value)).filter(|marker| values.len() < MOST && !values.contains(marker)));
    }
    NoData::setting(&values)
}

/// Each has its image's shape, or all were brought to one size. A few pixels less are a crop.
fn are_only_resized(samples: &[Sample]) -> bool {
    let scales = |sample: &Sample| {
        let (image, mask) = (sample.facts.image.size, sample.facts.mask.size);
        [mask.height as f64 / image.height as f64, mask.width as f64 / image.width as f64]
    };
    let is_scaled = |sample: &Sample| {
        scales(sample).iter().any(|scale| (scale - 1.0).abs() > 0.05)
            && sample.facts.mask.size != sample.facts.image.size.transposed()
    };
    let keeps_shape = |sample: &Sample| (scales(sample)[0] / scales(sample)[1] - 1.0).abs() < 0.02;
    let have_one_size =
        samples.len() > 2 && samples.iter().all(|sample| sample.facts.mask.size == samples[0].facts.mask.size);
    samples.iter().all(|sample| is_scaled(sample) && sample.facts.place.volume().is_none())
        && (have_one_size || samples.iter().all(keeps_shape))
}

/// Takes out the pairs whose mask is a picture, and returns them.
pub fn photographs(samples: &mut Vec<Sample>, plan: &Plan, diagnostics: &mut Diagnostics) -> Vec<Sample> {
    let pictures = Vec::from_iter(samples.iter().filter(|sample| sample.facts.mask.is_photograph()).cloned());
    let number = pictures.len();
    if number == 0 {
        return pictures;
    }
    let message =
        format!("{} {} like a photograph, and not like labels", count(number, "mask"), agree(number, "looks", "look"));
    let finding = |sample: &Sample| (sample.pair.mask.to_string(), count(sample.facts.mask.tallies.len(), "value"));
    // Who has said how to cut such values may mean it.
    let is_meant = plan.data.labels.is_some();
    let severity = if is_meant { Severity::Warning } else { Severity::Error };
    let said = Diagnostic::new(severity, Code::Swapped, message).findings(pictures.iter().map(finding));
    diagnostics.push(if number == samples.len() {
        said.help("name the real masks in `data.masks` or `data.mask_pattern`; if these are probabilities, cut them with `data.labels`")
    } else {
        super::offer_to_exclude(said, "put the real masks in their place; or, to leave these out, set", &pictures, plan)
    });
    samples.extract_if(.., |sample| !is_meant && sample.facts.mask.is_photograph()).collect()
}

fn is_turned(facts: &Facts) -> bool {
    facts.image.orientation != facts.mask.orientation
}

fn sizes(sample: &Sample) -> (&Part, String) {
    let (image, mask) = (sample.facts.image.size, sample.facts.mask.size);
    if let Some(grid) = sample.facts.place.volume() {
        let cause = format!(
            "{} voxels, and {} has {} in rows of {}",
            sides(grid.shape),
            sample.pair.mask,
            mask.pixels(),
            mask.width
        );
        return (&sample.pair.image, cause);
    }
    let hint = if image.transposed() == mask { ": one is rotated or transposed" } else { "" };
    (&sample.pair.image, format!("{image}, and {} is {mask}{hint}", sample.pair.mask))
}

fn turned(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let turned: Vec<_> = samples.iter().filter(|sample| is_turned(&sample.facts)).collect();
    (!turned.is_empty() && plan.origin("data.orientation").is_none()).then(|| {
        let finding = |sample: &&Sample| {
            (
                sample.pair.image.to_string(),
                format!("orientation {}, its mask {}", sample.facts.image.orientation, sample.facts.mask.orientation),
            )
        };
        Diagnostic::warning(
            Code::Orientation,
            format!("the EXIF orientation of {} differs from the mask's", count(turned.len(), "image")),
        )
        .findings(turned.iter().map(finding))
        .note("each file is read upright, as a viewer shows it; `check --sheet sheet.png` shows whether they line up")
        .fix("if they do, set", [setting("data.orientation", "upright")])
        .fix("if the masks were drawn on the unturned images, set", [setting("data.orientation", "stored")])
    })
}

/// `3, 15 to 19`
fn ranges(rows: &[usize]) -> String {
    let spell =
        |run: &[usize]| if let [first, .., last] = run { format!("{first} to {last}") } else { run[0].to_string() };
    rows.chunk_by(|a, b| a + 1 == *b).map(spell).collect::<Vec<_>>().join(", ")
}

fn blanks(blank: &[Sample], nothing_else: bool, plan: &Plan) -> Diagnostic {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for sample in blank {
        rows.entry(sample.pair.image.container()).or_default().extend(sample.pair.image.index());
    }
    let finding = |rows: &[usize]| {
        if rows.is_empty() {
            String::new()
        } else {
            format!("{} {} (counted from 0)", agree(rows.len(), "row", "rows"), ranges(rows))
        }
    };
    let message =
        format!("{} {} all zero, image and mask", count(blank.len(), "sample"), agree(blank.len(), "is", "are"));
    let mut error =
        Diagnostic::error(Code::BlankSamples, message).findings(rows.iter().map(|(file, rows)| (file, finding(rows))));
    if rows.values().any(|rows| !rows.is_empty()) {
        error = error.note(
            "this usually means that the array was made with np.zeros for more images than were then found and written",
        );
    }
    error = error
        .note("scaling such an image by its own range divides 0 by 0; PyTorch then fails in the loss, with `input_val >= zero` or a CUBLAS error")
        .help("check the paths and the counts in the script that wrote them");
    if nothing_else {
        error.note("no sample at all was written")
    } else {
        unless_skipped(error, plan.data.skip.blank, "data.skip_blank")
    }
}

/// The images look like masks, and the masks like photographs.
pub fn swapped(samples: &[Sample], root: &Path) -> Option<Diagnostic> {
    let is_photograph = |facts: &Facts| {
        let outline: u64 = facts.mask.tallies.iter().map(|tally| tally.extent.outline()).sum();
        let many = facts.mask.tallies.len() > if facts.mask.lossy { 8 } else { 24 };
        many && outline > facts.mask.size.pixels() as u64 / 8
    };
    let reversed: Vec<_> =
        samples.iter().filter(|sample| sample.facts.image.flat && is_photograph(&sample.facts)).collect();
    if 2 * reversed.len() <= samples.len() {
        return None;
    }
    let error = Diagnostic::error(Code::Swapped, "the images and the masks seem to be swapped")
        .findings(reversed.iter().map(|sample| (&sample.pair.mask, "looks like a photograph")));
    let folder = |path: &Path| name_under(root, path.parent().unwrap_or(root));
    let images: BTreeSet<_> = samples.iter().map(|sample| folder(&sample.pair.image.path)).collect();
    let masks: BTreeSet<_> = samples.iter().filter_map(|sample| sample.pair.mask.path().map(folder)).collect();
    Some(if images.is_disjoint(&masks) && images.len() <= 3 {
        error.fix(
            "swap the folders, or set",
            side_settings(masks.iter().map(String::as_str), images.iter().map(String::as_str)),
        )
    } else {
        error.help(
            "swap the files' names, or the manifest's columns, or set `data.image_pattern` and `data.mask_pattern`",
        )
    })
}
