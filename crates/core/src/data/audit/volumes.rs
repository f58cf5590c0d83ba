//! How a set of volumes is brought to the model, where the config doesn't say.

use super::{offer_to_exclude, quantile};
use crate::config::{Plan, VolumeOptions, setting};
use crate::data::read::pair::Split;
use crate::data::read::survey::Sample;
use crate::data::read::volume::Grid;
use crate::data::read::volume::grid::{rounded, sides};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::limits;
use crate::words::count;
use std::array::from_fn;

/// A line for a config, and why.
pub type Choice = (String, String);

/// With fewer slices, or with slices so many times as thick as their pixels are wide, a third dimension adds little.
const FEWEST_SLICES: usize = 8;
const THICKEST: f64 = 8.0;
/// Of a 3D patch and of a slice's, on a CPU and on a GPU.
const MOST_VOXELS: [usize; 2] = [1 << 18, 1 << 21];
const MOST_PIXELS: [usize; 2] = [256 * 256, 512 * 512];
const WIDTHS: [usize; 5] = [16, 32, 64, 128, 256];

/// Without the test split. Validation counts, so that all folds come to the same settings.
#[derive(Clone)]
pub struct Volumes {
    grids: Vec<Grid>,
    /// For CT: the values between which nearly all labelled voxels lie.
    window: Option<[f32; 2]>,
    are_patients: bool,
}

impl Volumes {
    /// `None` if the samples are pictures. Fails if only some are, or if the plan is for the other kind.
    pub(super) fn of(samples: &[Sample], is_ct: bool, plan: &Plan) -> Result<Option<Self>> {
        let (volumes, pictures): (Vec<_>, Vec<_>) =
            samples.iter().partition(|sample| sample.facts.place.volume().is_some());
        let error = |message: &str| Diagnostic::error(Code::Volumes, message);
        if volumes.is_empty() && plan.volumes().is_some() {
            let error = error("the config is for volumes, and these are pictures").file(&pictures[0].pair.image);
            let error = ["data.dimensions", "data.spacing"]
                .iter()
                .fold(error, |error, key| error.mark(plan.origin(key), "for volumes"));
            return Err(error
                .help("delete those lines; or save each volume as NIfTI, NRRD, MetaImage or one TIFF")
                .into());
        } else if volumes.is_empty() {
            return Ok(None);
        } else if !pictures.is_empty() {
            let fewer = if volumes.len() < pictures.len() { volumes } else { pictures };
            let error = error("some images are volumes, and some are pictures")
                .files(fewer.iter().map(|sample| &sample.pair.image));
            return Err(offer_to_exclude(error, "to leave these out, set", fewer, plan).into());
        } else if plan.data.size.is_some() {
            let error = error("volumes are resampled by their spacing, and not resized")
                .mark(plan.origin("data.size"), "for pictures");
            return Err(error
                .help("delete the line; a coarser `data.spacing` or a smaller `data.patch` is faster")
                .into());
        }

        let is_all_test = samples.iter().all(|sample| sample.pair.split == Some(Split::Test));
        let seen = || samples.iter().filter(|sample| is_all_test || sample.pair.split != Some(Split::Test));
        let end = |end: usize, share| quantile(seen().filter_map(|sample| Some(sample.facts.foreground?[end])), share);
        Ok(Some(Self {
            grids: seen().filter_map(|sample| sample.facts.place.volume()).collect(),
            window: Some([end(0, 0.1).floor(), end(1, 0.9).ceil()]).filter(|[low, high]| is_ct && low < high),
            are_patients: seen().all(|sample| sample.facts.place.scan().is_some_and(|scan| scan.has_position)),
        }))
    }

    /// Each axis has its median, but thick slices have the tenth percentile, which spares the thinner ones.
    fn spacing(&self) -> [f64; 3] {
        let of_grid = |grid: &Grid, axis: usize| {
            let upright = grid.upright();
            let spacing = grid.upright().spacing();
            // A lone slice has no distance to the next, and must be the model's plane.
            (if upright.shape[axis] == 1 { 2.0 * spacing.into_iter().fold(0.0, f64::max) } else { spacing[axis] })
                as f32
        };
        let at = |axis: usize, share| f64::from(quantile(self.grids.iter().map(|grid| of_grid(grid, axis)), share));
        let medians: [f64; 3] = from_fn(|axis| at(axis, 0.5));
        from_fn(|axis| {
            let others = medians[(axis + 1) % 3].max(medians[(axis + 2) % 3]);
            rounded(if medians[axis] > 3.0 * others { at(axis, 0.1).max(2.0 * others) } else { medians[axis] })
        })
    }

    fn median_shape(&self, options: VolumeOptions) -> [usize; 3] {
        from_fn(|axis| quantile(self.grids.iter().map(|grid| grid.for_model(options).shape[axis] as f32), 0.5) as usize)
    }

    /// Whether to train in 3D, and why.
    fn dimensions(&self, plan: &Plan, spacing: [f64; 3]) -> (bool, String) {
        let options = VolumeOptions::new(spacing, [1; 3]);
        let [slices, ..] = self.median_shape(options);
        let [thickness, rows, columns] = options.model_spacing();
        let ratio = thickness / rows.min(columns);
        match plan.only_in_2d() {
            _ if plan.volumes().is_some_and(VolumeOptions::is_3d) => (true, String::new()),
            _ if plan.origin("data.dimensions").is_some() => (false, String::new()),
            Some((key, _)) => (false, format!("The model takes slices, because the 3D UNet has no `{key}`.")),
            None if slices < FEWEST_SLICES => {
                (false, format!("With {} a volume, a 3D UNet would see little more.", count(slices, "slice")))
            }
            None if ratio > THICKEST => (
                false,
                format!(
                    "The slices are {ratio:.0} times as thick as their pixels are wide, so neighbours share little."
                ),
            ),
            None => (
                true,
                format!(
                    "The volumes have about {slices} slices of {thickness} mm, so a 3D UNet can follow shapes through them."
                ),
            ),
        }
    }

    /// The median volume, cut down where it is longest in millimetres.
    fn patch(&self, spacing: [f64; 3], is_3d: bool, is_gpu: bool) -> [usize; 3] {
        let options = VolumeOptions::new(spacing, [1 + usize::from(is_3d); 3]);
        let mut patch = self.median_shape(options);
        let spacing = options.model_spacing();
        patch[0] = if is_3d { patch[0].max(2) } else { 1 };
        let most = if is_3d { MOST_VOXELS } else { MOST_PIXELS }[usize::from(is_gpu)];
        while patch.iter().fold(1_usize, |all, &side| all.saturating_mul(side)) > most {
            let extent = |axis: &usize| if patch[*axis] > 16 { patch[*axis] as f64 * spacing[*axis] } else { 0.0 };
            let longest = (0..3).max_by(|a, b| extent(a).total_cmp(&extent(b))).unwrap_or(0);
            patch[longest] -= patch[longest].div_ceil(32);
        }
        patch.map(|side| match side {
            ..8 => side,
            8..64 => side / 8 * 8,
            _ => (side / 16 * 16).min(1024),
        })
    }

    /// The settings that `plan` leaves open.
    pub fn choices(&self, plan: &Plan, is_gpu: bool) -> Vec<Choice> {
        let is_stated = |key| plan.origin(key).is_some();
        let stated = plan.volumes();
        let spacing = stated.filter(|_| is_stated("data.spacing")).map_or_else(|| self.spacing(), |own| own.spacing);
        let (is_3d, why) = self.dimensions(plan, spacing);
        let patch =
            plan.data.patch.map_or_else(|| self.patch(spacing, is_3d, is_gpu), |own| [0, own.height, own.width]);
        let levels = (patch[1].min(patch[2]).ilog2() as usize).saturating_sub(1).clamp(1, WIDTHS.len());

        let mut choices = vec![
            (setting("data.dimensions", if is_3d { 3 } else { 2 }), why),
            (
                setting("data.spacing", spacing.to_vec()),
                "Millimetres that volumes are resampled to: from foot to head, from front to back, and from side to side.".into(),
            ),
            (VolumeOptions::patch_setting(patch), "What the model sees at a time. Smaller is faster.".into()),
        ];
        if !["data.window", "data.standardise", "data.rescale"].into_iter().any(is_stated) {
            choices.push(match self.window {
                Some(window) => (
                    setting("data.window", window.to_vec()),
                    "CT is clipped to the values that the labelled voxels have.".into(),
                ),
                None => (
                    setting("data.standardise", true),
                    "The values have no unit, so each volume is normalised by itself.".into(),
                ),
            });
        }
        if plan.backbone().is_none() && plan.model_name().is_none() {
            choices
                .push((format!("model.widths = {:?}", &WIDTHS[..levels]), "The UNet's channels at each level.".into()));
        }
        if self.are_patients {
            choices.push((
                setting("augment.flip", "horizontal"),
                "Only left and right are exchanged, since a body has one way up.".into(),
            ));
        }
        choices.retain(|(line, _)| plan.origin(line.split(' ').next().unwrap_or_default()).is_none());
        choices
    }

    pub(super) fn describe(&self, options: VolumeOptions) -> Diagnostic {
        let [shape, patch] = [self.median_shape(options), options.patch].map(sides);
        let spacing = options.model_spacing();
        let how = match options.is_3d() {
            true => format!("in 3D, at {} mm", sides(spacing)),
            false => format!("slice by slice, at {}×{} mm", spacing[2], spacing[1]),
        };
        Diagnostic::remark(Code::Volumes, format!("the volumes are seen {how}"))
            .note(format!("their median shape is then {shape}, and a patch is {patch}"))
    }
}

/// Fails if resampling would take a volume past the limit.
pub fn check_resampled(
    grid: &Grid,
    channels: usize,
    options: VolumeOptions,
    file: impl std::fmt::Display,
) -> Result<Grid> {
    let resampled = grid.for_model(options);
    if resampled.voxels() <= limits::PIXELS && resampled.voxels() * channels <= limits::VALUES {
        return Ok(resampled);
    }
    let message = format!("at the model's spacing, a volume would be past the limit of {} voxels", limits::PIXELS);
    let error = Diagnostic::error(Code::Spacing, message).findings([(file, grid)]);
    Err(error.help("check the spacing in its header; crop it; or train with a coarser `data.spacing`").into())
}
