//! The tensor cores' `mma.m16n8k16` for bf16, with its operands spread over a warp as the PTX manual lays them out.
//! Sums are f32, taken term by term; a card's own order and rounding are not documented.

use crate::registers::{LANES, Mask, Register, Registers, from_bf16, to_bf16};
use std::array::from_fn;

pub const OPCODE: &str = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32";

pub struct Mma {
    result: [Register; 4],
    pub left: [Register; 4],
    right: [Register; 2],
    addend: [Register; 4],
    // These three are for planting faults.
    pub terms: usize,
    pub scale: f32,
    pub rounds_sums: bool,
}

impl Mma {
    pub fn new(operands: &[Vec<Register>]) -> Option<Self> {
        let [result, left, right, addend] = operands else { return None };
        Some(Self {
            result: result[..].try_into().ok()?,
            left: left[..].try_into().ok()?,
            right: right[..].try_into().ok()?,
            addend: addend[..].try_into().ok()?,
            terms: 16,
            scale: 1.0,
            rounds_sums: false,
        })
    }

    /// Lane `4·g + t` has pair `t` of row `g` in each 8×8 quarter, and likewise of column `g` in the right matrix.
    pub fn execute(&self, registers: &mut Registers) {
        let mut left = [[0.0; 16]; 16];
        for (quarter, &register) in self.left.iter().enumerate() {
            for (lane, pair) in registers.get::<u32>(register).into_iter().enumerate() {
                let row = &mut left[quarter % 2 * 8 + lane / 4];
                row[quarter / 2 * 8 + lane % 4 * 2..][..2].copy_from_slice(&unpacked(pair));
            }
        }
        let mut right = [[0.0; 8]; 16];
        for (half, &register) in self.right.iter().enumerate() {
            for (lane, pair) in registers.get::<u32>(register).into_iter().enumerate() {
                for (nth, value) in unpacked(pair).into_iter().enumerate() {
                    right[half * 8 + lane % 4 * 2 + nth][lane / 4] = self.scale * value;
                }
            }
        }
        let mut sums = [[0.0_f32; 8]; 16];
        for (nth, &register) in self.addend.iter().enumerate() {
            for (lane, value) in registers.get::<f32>(register).into_iter().enumerate() {
                sums[nth / 2 * 8 + lane / 4][lane % 4 * 2 + nth % 2] = value;
            }
        }

        for (rows, left) in sums.chunks_exact_mut(8).zip(left.chunks_exact(8)) {
            for term in 0..self.terms.min(16) {
                for row in 0..8 {
                    rows[row] = from_fn(|column| left[row][term].mul_add(right[term][column], rows[row][column]));
                }
            }
        }
        if self.rounds_sums {
            sums = sums.map(|row| row.map(|sum| from_bf16(to_bf16(sum))));
        }

        for (nth, &register) in self.result.iter().enumerate() {
            let values: [f32; LANES] = from_fn(|lane| sums[nth / 2 * 8 + lane / 4][lane % 4 * 2 + nth % 2]);
            registers.set(register, Mask::MAX, values);
        }
    }
}

fn unpacked(pair: u32) -> [f32; 2] {
    [from_bf16(pair as u16), from_bf16((pair >> 16) as u16)]
}
