//! Rotation, scale, shift and elastic bending, as one map from a sample's pixels to where they come from.

use super::Dice;
use crate::config::{Augment, Size};
use crate::random::Random;

/// Along each side of the grid that bends.
const KNOTS: usize = 5;

pub struct Warp {
    centre: [f32; 2],
    /// The cosine and the sine, over the scale.
    turn: [f32; 2],
    shift: [f32; 2],
    /// Each row's displacement at each column of knots, and each column's place between two of those.
    rows: Vec<[[f32; 2]; KNOTS]>,
    columns: Vec<(usize, f32)>,
}

/// For each position, the knot before it and the eased share of the next.
fn between_knots(len: usize) -> impl Iterator<Item = (usize, f32)> {
    (0..len).map(move |at| {
        let place = (at as f32 + 0.5) / len as f32 * (KNOTS - 1) as f32;
        (place as usize, place.fract().powi(2) * (3.0 - 2.0 * place.fract()))
    })
}

fn blend(from: [f32; 2], to: [f32; 2], share: f32) -> [f32; 2] {
    [from[0] + share * (to[0] - from[0]), from[1] + share * (to[1] - from[1])]
}

impl Warp {
    /// `None` if nothing moves.
    pub fn random(augment: &Augment, size: Size, random: &mut Random) -> Option<Self> {
        let mut dice = Dice { random, chance: augment.chance };
        let sides = [size.height as f32, size.width as f32];
        let angle = dice.maybe(augment.rotate.to_radians(), Dice::within);
        let scale = dice.maybe(augment.scale, Dice::factor);
        let [shift, bend] = [augment.shift, augment.elastic].map(|most| dice.allow(most));
        if [angle, scale, shift, bend] == [0.0, 1.0, 0.0, 0.0] {
            return None;
        }
        let knots = [[(); KNOTS]; KNOTS].map(|row| row.map(|()| sides.map(|side| dice.within(bend * side))));
        let row = |(knot, share): (usize, f32)| {
            std::array::from_fn(|nth| blend(knots[knot][nth], knots[knot + 1][nth], share))
        };
        Some(Self {
            centre: sides.map(|side| (side - 1.0) / 2.0),
            turn: [angle.cos() / scale, angle.sin() / scale],
            shift: sides.map(|side| dice.within(shift * side)),
            rows: between_knots(size.height).map(row).collect(),
            columns: between_knots(size.width).collect(),
        })
    }

    /// `[y, x]`, which may lie outside the sample.
    #[inline]
    pub fn source(&self, y: usize, x: usize) -> [f32; 2] {
        let (Self { centre, turn: [cosine, sine], shift, .. }, (knot, share)) = (self, self.columns[x]);
        let bend = blend(self.rows[y][knot], self.rows[y][knot + 1], share);
        let [down, right] = [y as f32 + bend[0] - centre[0], x as f32 + bend[1] - centre[1]];
        [centre[0] + shift[0] + cosine * down - sine * right, centre[1] + shift[1] + sine * down + cosine * right]
    }
}
