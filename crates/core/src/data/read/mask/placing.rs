//! A mask that has a position is laid on its image by that position, whatever the order of its array.

use super::Mask;
use super::segments::Segments;
use crate::config::{MaskGrid, Overlaps};
use crate::data::read::fault::Fault;
use crate::data::read::place::Place;
use crate::data::read::raster::Raster;
use crate::data::read::volume::Grid;
use crate::data::read::volume::grid::{between, length, rounded};
use crate::data::read::volume::resample::Resampling;
use crate::words::percent;

/// With more of its labels outside the image, a volume's mask is another image's.
const MOST_CUT_OFF: f32 = 0.5;

pub fn check_cut_off(share: f32) -> Result<(), Fault> {
    let cause = format!("{} of its labels lie outside the image", percent((1e4 * share) as u64, 10_000));
    if share > MOST_CUT_OFF { Err(Fault::Misplaced { cause, has_same_shape: false }) } else { Ok(()) }
}

/// The mask's and the image's. `None` if either has no position, so that the arrays must agree.
fn grids(mask: &Place, image: &Place) -> Result<Option<[Grid; 2]>, Fault> {
    match (*mask, *image) {
        (Place::Volume(mask), Place::Volume(image)) if mask.has_position && image.has_position => {
            Ok(Some([mask.grid, image.grid]))
        }
        (Place::Map(_, own), Place::Map(_, wanted)) if own.contradicts(wanted) => Err(Fault::geometry(
            format!("the mask is in {own}, and its image in {wanted}"),
            "convert each mask to its image's projection: gdalwarp -t_srs EPSG:CODE -r near IN.tif OUT.tif",
        )),
        (Place::Map(mask, _), Place::Map(image, _)) => Ok(Some([mask, image])),
        _ => Ok(None),
    }
}

fn displaced(own: &Grid, image: &Grid) -> Fault {
    let apart = own.corners().map(|corner| length(between(corner, image.index(own.position(corner)))));
    let most = rounded(apart.into_iter().fold(0.0, f64::max));
    let cause = format!("it has its image's shape, but its header puts it up to {most} pixels away");
    Fault::Misplaced { cause, has_same_shape: true }
}

/// The share of the pixels other than 0 that lie outside `image`.
fn cut_off(raster: &Raster, own: &Grid, image: &Grid) -> f32 {
    let is_labelled =
        |pixel: usize| (0..raster.channels).any(|nth| raster.values.get(pixel * raster.channels + nth) != 0.0);
    let [mut all, mut outside] = [0_usize; 2];
    for (_, target) in Resampling::new(image, own).nearest().enumerate().filter(|(pixel, _)| is_labelled(*pixel)) {
        all += 1;
        outside += usize::from(target.is_none());
    }
    outside as f32 / all.max(1) as f32
}

impl Raster {
    /// As a further channel of the volume at `first`. The volume then counts as CT only if this is too.
    pub(in crate::data) fn beside(self, first: &mut Place) -> Result<Self, Fault> {
        let (Place::Volume(own), Place::Volume(first)) = (self.place, first) else { return Ok(self) };
        first.is_ct &= own.is_ct;
        match () {
            () if own.grid.is_same(&first.grid) || !own.has_position || !first.has_position => Ok(self),
            () if own.grid.has_same_voxels(&first.grid) => Ok(self.onto(&own.grid, &first.grid)),
            () => Err(Fault::geometry(
                "an image's channels lie on different grids",
                "register them, and resample all to the first one's grid: SimpleITK.Resample(other, first)",
            )),
        }
    }

    /// With 0 where it doesn't reach.
    fn onto(self, own: &Grid, target: &Grid) -> Self {
        let resampling = Resampling::new(own, target);
        let channels = self.channels;
        let of_pixel = |pixel: Option<usize>| (0..channels).map(move |nth| Some(pixel? * channels + nth));
        Self {
            size: target.size(),
            values: self.values.gather_or_zero(resampling.nearest().flat_map(of_pixel)),
            ..self
        }
    }
}

impl Mask {
    /// On the grid of the `image`. Where a mask doesn't reach, a volume has background, and a map has no labels.
    pub(in crate::data) fn placed(
        raster: Raster,
        image: &Place,
        stated: Option<MaskGrid>,
        palette_colours: bool,
        overlaps: &Overlaps,
    ) -> Result<Self, Fault> {
        let no_data = raster.no_data.filter(|&marker| marker != 0.0 && marker.is_finite() && raster.place.is_map());
        let read = |raster: Raster| {
            let mut mask = match raster.segments[..] {
                [] => Self::from_raster(raster, palette_colours, overlaps)?,
                _ => Segments::of_layers(&raster)?.into_mask(overlaps)?,
            };
            mask.doubts.no_data = no_data;
            Ok(mask)
        };
        let takes_images_grid = stated == Some(MaskGrid::Image);
        let grids = if takes_images_grid { None } else { grids(&raster.place, image)? };
        let Some([own, target]) = grids.filter(|[own, target]| !own.is_same(target)) else { return read(raster) };
        if own.has_same_voxels(&target) {
            return read(raster.onto(&own, &target));
        } else if own.shape == target.shape && stated.is_none() {
            return Err(displaced(&own, &target));
        }

        // One map of labels may reach far past each image.
        let cut_off = if image.is_map() { 0.0 } else { cut_off(&raster, &own, &target) };
        check_cut_off(cut_off)?;
        let uncovered = || Vec::from_iter(Resampling::new(&own, &target).nearest().map(|pixel| pixel.is_none()));
        let unlabelled = image.is_map().then(uncovered).filter(|pixels| pixels.contains(&true));
        if unlabelled.as_ref().is_some_and(|pixels| !pixels.contains(&false)) {
            return Err(Fault::Misplaced { cause: "it covers none of the image".into(), has_same_shape: false });
        }
        let mut mask = Self { unlabelled, ..read(raster.onto(&own, &target))? };
        mask.doubts.is_resampled = true;
        mask.doubts.cut_off = cut_off;
        Ok(mask)
    }
}
