//! The settings for volumes: the common spacing, and the patches that the model sees.

use super::{Flip, NormKind, Plan, Size};
use crate::config::read::{self, Reader};
use crate::config::setting;
use crate::diagnostic::{Code, Diagnostic};
use serde::{Deserialize, Serialize};
use toml::Value;

/// Until the data check has chosen a patch.
const SIDE: usize = 64;
/// Planes are axial unless another axis is coarser by this factor.
const COARSER: f64 = 1.2;

/// How a volume is brought to the model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VolumeOptions {
    /// In millimetres: from foot to head, from front to back, and from right to left.
    pub spacing: [f64; 3],
    /// Planes, rows and columns. A model of slices has one plane.
    pub patch: [usize; 3],
}

/// What one level of the 3D UNet does across the planes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LevelDepth {
    /// Its convolutions are 3×3×3, and not 1×3×3.
    pub is_deep: bool,
    /// The pooling after it halves the planes too.
    pub halves_planes: bool,
}

fn is_spacing(millimetres: &f64) -> bool {
    (1e-9..1e6).contains(millimetres)
}

impl VolumeOptions {
    pub(crate) fn new(spacing: [f64; 3], patch: [usize; 3]) -> Self {
        Self { spacing, patch }
    }

    /// `None` if no setting speaks of volumes. `data.dimensions = 2` alone suits pictures too.
    pub(super) fn read(reader: &mut Reader, patch: Option<Size>) -> Option<Self> {
        let dimensions = reader.whole("data.dimensions", 2..=3);
        let spacing = reader.get("data.spacing", "three numbers of millimetres, such as [3.0, 0.8, 0.8]", |value| {
            <[f64; 3]>::try_from(read::each(value, read::real)?).ok().filter(|all| all.iter().all(is_spacing))
        });
        let sides = reader.draft.entries.get("data.patch").and_then(|entry| entry.value.as_array());
        let depth = sides.filter(|sides| sides.len() == 3 && patch.is_some()).and_then(|sides| sides[0].as_integer());
        if dimensions.zip(depth).is_some_and(|(dimensions, depth)| (dimensions == 3) != (depth > 1)) {
            let error = Diagnostic::error(Code::Conflict, "a patch has several planes in 3D, and one in 2D")
                .mark(reader.draft.origin("data.dimensions"), "this")
                .mark(reader.draft.origin("data.patch"), "doesn't fit this");
            reader.problems.push(error.help("give `data.patch` three numbers for 3D, and two for slices"));
        }
        let Size { height, width } = patch.unwrap_or(Size { height: SIDE, width: SIDE });
        let depth = depth.map(|depth| depth as usize).or((dimensions == Some(3)).then(|| height.min(width)));
        (depth.is_some() || spacing.is_some())
            .then(|| Self::new(spacing.unwrap_or([1.0; 3]), [depth.unwrap_or(1), height, width]))
    }

    /// A model file can say anything.
    pub fn is_valid(self) -> bool {
        self.spacing.iter().all(is_spacing) && self.patch.iter().all(|side| (1..=super::MOST_SIDE).contains(side))
    }

    pub fn is_3d(self) -> bool {
        self.patch[0] > 1
    }

    /// The anatomical axes, counted as in `spacing`, in the model's order. Planes follow each other along the coarsest.
    pub fn axes(self) -> [usize; 3] {
        let [axial, coronal, sagittal] = self.spacing;
        match () {
            () if coronal.max(sagittal) <= COARSER * axial => [0, 1, 2],
            () if coronal >= sagittal => [1, 0, 2],
            () => [2, 0, 1],
        }
    }

    /// Where the planes, the rows and the columns each run to.
    pub fn axis_names(self) -> [&'static str; 3] {
        self.axes().map(|axis| ["head", "back", "left"][axis])
    }

    /// Between planes, rows and columns.
    pub fn model_spacing(self) -> [f64; 3] {
        self.axes().map(|axis| self.spacing[axis])
    }

    /// Which of the model's axes a flip may reverse. "Horizontal" exchanges the patient's left and right.
    pub fn flipped_axes(self, flip: Flip) -> [bool; 3] {
        let mut axes = self.axes().map(|axis| flip == Flip::Both || (flip == Flip::Horizontal && axis == 2));
        axes[0] &= self.is_3d();
        axes
    }

    /// From the finest. Thick slices are left apart until pooling has made their pixels about as large.
    pub fn levels(self, count: usize) -> Vec<LevelDepth> {
        let [mut between_planes, rows, columns] = self.model_spacing();
        let mut within_plane = rows.min(columns);
        let mut depth = self.patch[0];
        let level = |nth: usize| {
            let is_last = nth + 1 == count;
            let is_deep = self.is_3d() && (between_planes < 2.0 * within_plane || is_last);
            let halves_planes = is_deep && !is_last && depth >= 4 && depth.is_multiple_of(2);
            within_plane *= 2.0;
            if halves_planes {
                between_planes *= 2.0;
                depth /= 2;
            }
            LevelDepth { is_deep, halves_planes }
        };
        (0..count).map(level).collect()
    }

    pub fn patch_setting(patch: [usize; 3]) -> String {
        format!("data.patch = {:?}", &patch[usize::from(patch[0] == 1)..])
    }

    pub fn settings(self) -> [String; 3] {
        [
            setting("data.dimensions", if self.is_3d() { 3 } else { 2 }),
            setting("data.spacing", Value::from(self.spacing.to_vec())),
            Self::patch_setting(self.patch),
        ]
    }
}

impl Plan {
    /// Always set in a plan that has been checked against volumes.
    pub fn volumes(&self) -> Option<VolumeOptions> {
        self.images.volumes
    }

    /// How often an epoch shows an image of size `stored`. A volume's rows are those of all its planes.
    pub fn views_of(&self, stored: Size, seen: Size) -> usize {
        self.data.views_of(stored, Size { height: self.images.depth() * seen.height, ..seen })
    }

    /// The first setting that the 3D UNet lacks, with the line that undoes it.
    pub(crate) fn only_in_2d(&self) -> Option<(&'static str, String)> {
        let settings = [
            ("model.name", self.model_name().is_some(), Value::from("unet")),
            ("model.encoder", self.backbone().is_some(), "none".into()),
            ("model.norm", self.norm != NormKind::Batch, "batch".into()),
            ("model.deep_supervision", self.deep_supervision, false.into()),
        ];
        settings.into_iter().find(|(_, is_set, _)| *is_set).map(|(key, _, plain)| (key, setting(key, plain)))
    }

    pub(super) fn against_3d(&self) -> Option<Diagnostic> {
        let volumes = self.volumes().filter(|volumes| volumes.is_3d())?;
        let (key, plain) = self.only_in_2d()?;
        let [_, height, width] = volumes.patch;
        let patch = self.data.patch.map(|_| VolumeOptions::patch_setting([1, height, width]));
        let error = Diagnostic::error(Code::Conflict, format!("the 3D UNet has no `{key}`"))
            .mark(self.origin("data.dimensions").or(self.origin("data.patch")), "3D")
            .mark(self.origin(key), "only for 2D")
            .fix("keep 3D", [plain])
            .fix("or train on slices", [setting("data.dimensions", 2)].into_iter().chain(patch));
        Some(error)
    }
}
