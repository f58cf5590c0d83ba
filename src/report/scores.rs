//! An evaluation as lines for a terminal, and as CSV.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::metrics::{Difference, Estimate, Evaluation, Measured, Metric, Millilitres, Unit, Worse};
use std::path::Path;
use surefoot_core::files;
use surefoot_core::words::{cell, count, printable};

/// Each column as wide as its widest cell.
pub(crate) fn aligned(rows: Vec<Vec<String>>) -> Vec<String> {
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
    table_in(Unit::Pixels, evaluation, tolerance)
}

pub fn table_in(unit: Unit, evaluation: &Evaluation, tolerance: f64) -> Vec<String> {
    let shown = |estimates: &[Option<Estimate>], metric: Metric| {
        estimates[metric as usize].map_or_else(|| "n/a".into(), |one| one.show(metric))
    };
    let overall = &evaluation.overall;
    let rows = Metric::ALL
        .map(|metric| vec![metric.name_in(unit).into(), shown(&overall.mean, metric), shown(&overall.pooled, metric)]);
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
    lines.push(format!("NSD is the share of both outlines within {tolerance} {} of the other.", unit.name()));
    lines
}

/// Each class but the background, with its mean predicted and true volume. Empty for pictures.
pub fn volumes(images: &[Measured], classes: &[String]) -> Vec<Vec<String>> {
    let row = |(name, Millilitres { predicted, truth }): (&String, _)| {
        vec![printable(name), format!("{predicted:.2}"), format!("{truth:.2}")]
    };
    let mut rows = Vec::from_iter(classes.iter().zip(Millilitres::means(images)).skip(1).map(row));
    if !rows.is_empty() {
        rows.insert(0, ["mean volume, ml", "predicted", "true"].map(Into::into).into());
    }
    rows
}

pub fn differences(differences: &[Difference]) -> Vec<String> {
    differences_of(["the first", "the second"], Unit::Pixels, differences)
}

pub fn differences_of(names: [&str; 2], unit: Unit, differences: &[Difference]) -> Vec<String> {
    let row = |difference: &Difference| {
        let Difference { metric, mean, signs: [higher, _, lower] } = difference;
        vec![
            metric.name_in(unit).into(),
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
    if images.len() > MOST {
        lines.push("`--json` lists them all.".into());
    }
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
    let with_volumes = if Unit::of(images) == Unit::Millimetres { &classes[1..] } else { &[] };
    let of_volumes =
        with_volumes.iter().flat_map(|class| ["predicted", "true"].map(|whose| cell(&format!("{class} {whose} ml"))));
    let header = ["image"]
        .into_iter()
        .chain(Metric::ALL.map(Metric::key))
        .map(Into::into)
        .chain(of_classes)
        .chain(of_volumes)
        .collect();
    let row = |image: &Measured| {
        let values = image.values();
        let scores = values[classes.len()].iter().chain(values[..by_class.len()].as_flattened()).copied();
        let volumes = image.millilitres().into_iter().skip(1).flat_map(|own| [own.predicted, own.truth].map(Some));
        let numbers = scores.chain(volumes).map(|value| value.map_or_else(String::new, |value| value.to_string()));
        [cell(&image.name)].into_iter().chain(numbers).collect()
    };
    Ok(files::write_csv(path, [header].into_iter().chain(images.iter().map(row)))
        .map_err(|cause| Diagnostic::cannot_write(path, cause))?)
}
