//! Flips, rotation, scale, shift and elastic bending, as one map from a patch's voxels to where they come from.

use super::Dice;
use crate::config::{Augment, VolumeOptions};
use crate::data::read::volume::resample::add_blend;
use crate::random::Random;
use rand::RngExt;
use std::array::from_fn;

/// Along each side of the grid that bends.
const KNOTS: usize = 4;

type Matrix = [[f32; 3]; 3];

pub struct VolumeWarp {
    centre: [f32; 3],
    /// Between offsets from the centre, in voxels.
    matrix: Matrix,
    shift: [f32; 3],
    /// Each knot's displacement. Empty if nothing bends.
    knots: Vec<f32>,
}

fn diagonal(factors: [f32; 3]) -> Matrix {
    from_fn(|row| from_fn(|column| if row == column { factors[row] } else { 0.0 }))
}

fn product(left: Matrix, right: Matrix) -> Matrix {
    from_fn(|row| from_fn(|column| (0..3).map(|nth| left[row][nth] * right[nth][column]).sum()))
}

fn rotation(about: usize, (sine, cosine): (f32, f32)) -> Matrix {
    let [first, second] = [1, 2].map(|nth| (about + nth) % 3);
    let mut matrix = diagonal(from_fn(|axis| if axis == about { 1.0 } else { cosine }));
    matrix[first][second] = -sine;
    matrix[second][first] = sine;
    matrix
}

impl VolumeWarp {
    /// Thick slices move only within their planes, since a blend of two would show what neither does.
    pub fn random(augment: &Augment, options: VolumeOptions, random: &mut Random) -> Self {
        let flips =
            options.flipped_axes(augment.flip).map(|may| if random.random::<bool>() && may { -1.0 } else { 1.0 });
        let sides = options.patch.map(|side| side as f32);
        let spacing = options.model_spacing().map(|own| own as f32);
        let quarters = random.random_range(0..4) * usize::from(augment.turn);
        let is_square = sides[1] == sides[2] && spacing[1] == spacing[2];
        let turn =
            [(0.0, 1.0), (1.0, 0.0), (0.0, -1.0), (-1.0, 0.0)][if is_square { quarters } else { quarters / 2 * 2 }];

        let moves = [options.is_3d() && options.levels(2)[0].is_deep, true, true];
        let mut dice = Dice { random, chance: augment.chance };
        let [angle, shift, bend] =
            [augment.rotate.to_radians(), augment.shift, augment.elastic].map(|most| dice.allow(most));
        let scale = dice.maybe(augment.scale, Dice::factor);
        let mut matrix = product(rotation(0, turn), diagonal(flips));
        if angle > 0.0 {
            let turns = (0..if moves[0] { 3 } else { 1 }).map(|about| rotation(about, dice.within(angle).sin_cos()));
            // Angles are true in millimetres.
            let turned = turns.fold(diagonal(spacing.map(f32::recip)), product);
            matrix = product(product(turned, diagonal(spacing)), matrix);
        }
        let mut displaced = |most: f32, axis: usize| if moves[axis] { dice.within(most * sides[axis]) } else { 0.0 };
        Self {
            centre: sides.map(|side| (side - 1.0) / 2.0),
            matrix: product(diagonal(moves.map(|moves| if moves { scale.recip() } else { 1.0 })), matrix),
            // By whole voxels, which blurs nothing.
            shift: from_fn(|axis| displaced(shift, axis).round()),
            knots: (0..if bend > 0.0 { 3 * KNOTS.pow(3) } else { 0 }).map(|nth| displaced(bend, nth % 3)).collect(),
        }
    }

    /// It may lie outside the patch.
    #[inline]
    pub fn source(&self, index: [usize; 3]) -> [f32; 3] {
        let Self { centre, matrix, shift, knots } = self;
        let mut offset: [f32; 3] = from_fn(|axis| index[axis] as f32 - centre[axis]);
        if !knots.is_empty() {
            let at = from_fn(|axis| (index[axis] as f32 + 0.5) / (2.0 * centre[axis] + 1.0) * (KNOTS - 1) as f32);
            add_blend(knots, [KNOTS; 3], at, &mut offset);
        }
        from_fn(|axis| centre[axis] + shift[axis] + (0..3).map(|nth| matrix[axis][nth] * offset[nth]).sum::<f32>())
    }
}
