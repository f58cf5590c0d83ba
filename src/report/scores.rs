//! An evaluation as lines for a terminal, and as CSV.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::metrics::{Difference, Estimate, Evaluation, Measured, Metric, Worse};
use std::path::Path;
use surefoot_core::files;
use surefoot_core::words::{cell, count, printable};

/// Each column as wide as its widest cell.
pub(super) fn aligned(rows: Vec<Vec<String>>) -> Vec<String> {
    let widths = Vec::from_iter(
        (0..rows.first().map_or(0, Vec::len))
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)),
    );
    let line = |row: &Vec<String>| {
        String::from_iter(row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:<width$}  "))).trim_end().into()
    };
    rows.iter().map(line).collect()
}

pub fn table(evaluation: &Evaluation, tolerance: f64) -> Vec<String> {
    let shown = |estimates: &[Option<Estimate>], metric: Metric| {
        estimates[metric as usize].map_or_else(|| "n/a".into(), |one| one.show(metric))
    };
    let overall = &evaluation.overall;
    let rows = Metric::ALL
        .map(|metric| vec![metric.name().into(), shown(&overall.mean, metric), shown(&overall.pooled, metric)]);
    let mut lines =
        aligned([&[["", "mean over images", "pooled over pixels"].map(Into::into).into()], &rows[..]].concat());
    if evaluation.classes.len() > 2 {
        let rows = evaluation.classes.iter().map(|class| {
            let means = [Metric::Dice, Metric::Hd95].map(|metric| shown(&class.mean, metric));
            [printable(&class.name), shown(&class.pooled, Metric::Iou)].into_iter().chain(means).collect()
        });
        lines.push(String::new());
        lines.extend(aligned(
            [["", "pooled IoU", "mean Dice", "mean HD95"].map(Into::into).into()].into_iter().chain(rows).collect(),
        ));
        lines.push("The overall pooled IoU is the mean of this column, which papers call mIoU. `--json` has every score by class.".into());
    }
    lines.push(String::new());
    lines.extend(evaluation.rules());
    lines.push(format!("NSD is the share of both outlines within {tolerance} pixels of the other."));
    lines
}

pub fn differences(differences: &[Difference]) -> Vec<String> {
    differences_of(["the first", "the second"], differences)
}

pub fn differences_of(names: [&str; 2], differences: &[Difference]) -> Vec<String> {
    let row = |difference: &Difference| {
        let Difference { metric, mean, signs: [higher, _, lower] } = difference;
        vec![
            metric.name().into(),
            mean.show(*metric),
            format!("higher on {higher}, lower on {lower}"),
            difference.verdict_on(names),
        ]
    };
    aligned(differences.iter().map(row).collect())
}

/// The images that lost most.
pub fn worse([own, other]: [&str; 2], images: &[Worse]) -> Vec<String> {
    const MOST: usize = 10;
    let row =
        |image: &Worse| vec![printable(&image.image), Metric::Dice.show(image.dice), Metric::Dice.show(image.against)];
    let heading = vec![format!("Dice is lower on {}", count(images.len(), "image")), own.into(), other.into()];
    let mut lines = aligned([heading].into_iter().chain(images.iter().take(MOST).map(row)).collect());
    lines.extend((images.len() > MOST).then(|| "`--json` lists them all.".into()));
    lines
}

/// Fails if `path` holds anything but earlier scores, as a data set's manifest would.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let is_ours = |text: String| text.starts_with("image,dice,iou,");
    if !path.exists() || files::read_text(path, surefoot_core::limits::TEXT_BYTES).is_ok_and(is_ours) {
        return Ok(());
    }
    Err(Diagnostic::error(Code::OutputExists, "this file exists, and holds no scores")
        .file(path.display())
        .help("name another")
        .into())
}

/// A row for each image: its overall scores and, of more than two classes, each one's. A missing score is an empty cell.
pub fn write_csv(images: &[Measured], classes: &[String], path: &Path) -> Result<()> {
    let by_class = if classes.len() > 2 { classes } else { &[] };
    let of_classes =
        by_class.iter().flat_map(|class| Metric::ALL.map(|metric| cell(&format!("{class} {}", metric.key()))));
    let header = ["image"].into_iter().chain(Metric::ALL.map(Metric::key)).map(Into::into).chain(of_classes).collect();
    let row = |image: &Measured| {
        let values = image.values();
        let values = values[classes.len()].iter().chain(values[..by_class.len()].as_flattened());
        [cell(&image.name)]
            .into_iter()
            .chain(values.map(|value| value.map_or_else(String::new, |value| value.to_string())))
            .collect()
    };
    Ok(files::write_csv(path, [header].into_iter().chain(images.iter().map(row)))
        .map_err(|cause| Diagnostic::cannot_write(path, cause))?)
}
