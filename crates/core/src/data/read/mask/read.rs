//! Finding where a file keeps its labels: grey levels, palette indices, colours, opacity or one channel a class.

use super::canvas::Canvas;
use super::{Doubts, Encoding, Mask};
use crate::config::{Level, MaskValue, Overlaps};
use crate::data::read::fault::Fault;
use crate::data::read::raster::{Raster, Values};

impl Encoding {
    /// The value of a pixel that is set in this channel of a one-hot mask.
    pub fn channel(channel: usize) -> MaskValue {
        MaskValue::Name(format!("channel {channel}").into())
    }
}

impl Mask {
    pub(in crate::data) fn from_raster(
        mut raster: Raster,
        palette_colours: bool,
        overlaps: &Overlaps,
    ) -> Result<Self, Fault> {
        // One bit means black or white. More are class numbers.
        if let (Values::U8(values), 255) = (&mut raster.values, raster.step) {
            for value in values.iter_mut() {
                *value *= 255;
            }
        }
        if let Values::F32(values) = &raster.values
            && let Some(index) = values.iter().position(|value| !value.is_finite())
        {
            let (pixel, width) = (index / raster.channels, raster.size.width);
            let cause = format!(
                "it holds {} at row {}, column {}, which is no label",
                values[index],
                pixel / width,
                pixel % width
            );
            return Err(Fault::Unreadable(cause));
        }
        let mask = match (&raster.palette, &raster.values) {
            (Some(palette), Values::U8(indices)) if palette_colours => {
                let colour = |index: u8| MaskValue::colour(*palette.get(usize::from(index)).unwrap_or(&[0; 3]));
                Self::from_keys(raster.size, indices, Encoding::Colour, colour)?
            }
            (Some(palette), values) => {
                Self { palette: Some(palette.clone()), ..numbers(&raster, values, Encoding::Palette)? }
            }
            (None, values) if raster.channels == 1 => numbers(&raster, values, Encoding::Grey)?,
            (None, _) => from_channels(&raster, overlaps)?,
        };
        let doubts = Doubts { white_is_zero: raster.white_is_zero, ..mask.doubts };
        Ok(Self { lossy: raster.lossy, orientation: raster.orientation, doubts, ..mask })
    }
}

fn numbers(raster: &Raster, values: &Values, encoding: Encoding) -> Result<Mask, Fault> {
    match values {
        Values::U8(values) => Mask::from_keys(raster.size, values, encoding, |value| MaskValue::whole(value.into())),
        Values::U16(values) => Mask::from_keys(raster.size, values, encoding, |value| MaskValue::whole(value.into())),
        Values::F32(values) => {
            let number = |bits| MaskValue::Number(Level::stored(f32::from_bits(bits).into()));
            Mask::from_keys(raster.size, bytemuck::cast_slice::<_, u32>(values), Encoding::Floats, number)
        }
    }
}

fn channel(raster: &Raster, channel: usize, encoding: Encoding) -> Result<Mask, Fault> {
    numbers(
        raster,
        &raster.values.gather((0..raster.size.pixels()).map(|pixel| pixel * raster.channels + channel)),
        encoding,
    )
}

fn from_channels(raster: &Raster, overlaps: &Overlaps) -> Result<Mask, Fault> {
    let pixels = 0..raster.size.pixels();
    let stored = raster.channels;
    let at = |pixel: usize, channel: usize| raster.values.get(pixel * stored + channel);
    let colours = stored - usize::from(raster.alpha);
    let opacity = |pixel| at(pixel, stored - 1);
    // Nothing but one colour at no opacity is an empty mask. Under varied colours, that opacity was merely left unset.
    let is_invisible = || {
        opacity(0) == 0.0
            && pixels.clone().all(|pixel| (0..colours).all(|channel| at(pixel, channel) == at(0, channel)))
    };
    let see_through = raster.alpha && (pixels.clone().any(|pixel| opacity(pixel) != opacity(0)) || is_invisible());
    // Lossy formats tint a grey picture near its edges.
    let tint = if raster.lossy { 40.0 } else { 0.0 };
    let is_grey = |pixel| (1..colours).all(|channel| (at(pixel, channel) - at(pixel, 0)).abs() <= tint);

    if see_through {
        let visible = || pixels.clone().filter(|&pixel| opacity(pixel) > 0.0);
        let painted_in = |level: f32| visible().all(|pixel| is_grey(pixel) && at(pixel, 0) == level);
        if [0.0, 255.0, 65535.0].into_iter().any(painted_in) {
            return channel(raster, stored - 1, Encoding::Alpha);
        }
    } else if pixels.clone().all(is_grey) {
        return channel(raster, colours / 2, Encoding::Grey);
    }

    let top = (0..pixels.end * stored).map(|index| raster.values.get(index)).fold(0.0, f32::max);
    if !raster.alpha && !raster.lossy && (top <= 1.0 || stored != 3) {
        // A channel may also number its objects.
        let is_set = |value: f32| value == top || (stored > 4 && value >= 1.0 && value.fract() == 0.0);
        let hot = |pixel| {
            let mut set = (0..stored).filter(|&channel| at(pixel, channel) != 0.0);
            match (set.next(), set.next()) {
                (None, _) => Some(None),
                (Some(channel), None) if is_set(at(pixel, channel)) => Some(Some(channel as u8)),
                _ => None,
            }
        };
        if let Some(keys) = pixels.clone().map(hot).collect::<Option<Vec<_>>>() {
            let value = |key: Option<u8>| key.map_or(MaskValue::whole(0), |channel| Encoding::channel(channel.into()));
            return Mask::from_keys(raster.size, &keys, Encoding::OneHot(stored), value);
        } else if top <= 1.0 || stored != 4 {
            if (0..pixels.end * stored)
                .map(|index| raster.values.get(index))
                .any(|value| value != 0.0 && !is_set(value))
            {
                let fix =
                    "give each channel 0 or 1; or give each pixel one class, with mask.argmax(axis) over the classes";
                return Err(Fault::unsupported("a pixel of this mask is set only in part", fix));
            }
            let mut canvas = Canvas::new(raster.size);
            for channel in 0..stored {
                canvas.take_brush(&Encoding::channel(channel));
                canvas.paint_where(pixels.clone().map(|pixel| at(pixel, channel) != 0.0));
            }
            return canvas.into_mask(Encoding::OneHot(stored), overlaps);
        }
    }

    let step = if top > 255.0 { 257.0 } else { 1.0 };
    // Lossy noise would make thousands of colours. Coarser ones still lie nearest to the right class.
    let grain = if raster.lossy { 32.0 } else { 1.0 };
    let colour = |pixel| match see_through && opacity(pixel) / step < 128.0 {
        true => [0; 3],
        false => [0, 1, 2].map(|channel| ((at(pixel, channel.min(colours - 1)) / step / grain).round() * grain) as u8),
    };
    Mask::from_keys(raster.size, &pixels.map(colour).collect::<Vec<_>>(), Encoding::Colour, MaskValue::colour)
}
