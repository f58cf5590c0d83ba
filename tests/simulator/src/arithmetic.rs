//! The instructions that work on registers alone. Approximate ones, such as `ex2.approx`, are computed exactly.

use crate::registers::{LANES, Mask, Register, Registers, Value, from_bf16, to_bf16};
use std::array::from_fn;

pub type Operation = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// Makes an operation of a formula for one lane. The first operand takes the result.
macro_rules! lanewise {
    ($operands:expr, |$($name:ident: $type:ty),*| $formula:expr) => {{
        let &[result, $($name),*] = $operands else { return None };
        Box::new(move |registers: &mut Registers, mask: Mask| {
            $(let $name = registers.get::<$type>($name);)*
            let values: [_; LANES] = from_fn(|lane| {
                $(let $name = $name[lane];)*
                $formula
            });
            registers.set(result, mask, values);
        }) as Operation
    }};
}

/// Defines the instructions of one integer type. `$double` is twice as wide.
macro_rules! integer {
    ($function:ident, $type:ty, $double:ty, $wide_result:ty) => {
        fn $function(name: &[&str], operands: &[Register]) -> Option<Operation> {
            const BITS: u32 = <$type>::BITS;
            let product = |a: $type, b: $type| (a as $double).wrapping_mul(b as $double);
            // Shifting by the width or more leaves zeros, or the sign.
            let right = |a: $type, by: u32| a.checked_shr(by).unwrap_or(a >> (BITS - 1) >> 1);
            let low_bits = |count: u32| !(!(0 as $type)).checked_shl(count).unwrap_or(0);
            Some(match name {
                ["mov"] => lanewise!(operands, |a: $type| a),
                ["add"] => lanewise!(operands, |a: $type, b: $type| a.wrapping_add(b)),
                ["sub"] => lanewise!(operands, |a: $type, b: $type| a.wrapping_sub(b)),
                ["neg"] => lanewise!(operands, |a: $type| a.wrapping_neg()),
                ["abs"] => lanewise!(operands, |a: $type| a.max(a.wrapping_neg())),
                ["min"] => lanewise!(operands, |a: $type, b: $type| a.min(b)),
                ["max"] => lanewise!(operands, |a: $type, b: $type| a.max(b)),
                ["mul", "lo"] => lanewise!(operands, |a: $type, b: $type| a.wrapping_mul(b)),
                ["mul", "hi"] => lanewise!(operands, |a: $type, b: $type| (product(a, b) >> BITS) as $type),
                ["mul", "wide"] => lanewise!(operands, |a: $type, b: $type| product(a, b) as $wide_result),
                ["mad", "lo"] => lanewise!(operands, |a: $type, b: $type, c: $type| a.wrapping_mul(b).wrapping_add(c)),
                ["div"] => lanewise!(operands, |a: $type, b: $type| a.checked_div(b).unwrap_or(!0)),
                ["rem"] => lanewise!(operands, |a: $type, b: $type| a.checked_rem(b).unwrap_or(!0)),
                ["not"] => lanewise!(operands, |a: $type| !a),
                ["and"] => lanewise!(operands, |a: $type, b: $type| a & b),
                ["or"] => lanewise!(operands, |a: $type, b: $type| a | b),
                ["xor"] => lanewise!(operands, |a: $type, b: $type| a ^ b),
                ["shl"] => lanewise!(operands, |a: $type, by: u32| a.checked_shl(by).unwrap_or(0)),
                ["shr"] => lanewise!(operands, |a: $type, by: u32| right(a, by)),
                ["clz"] => lanewise!(operands, |a: $type| a.leading_zeros()),
                ["popc"] => lanewise!(operands, |a: $type| a.count_ones()),
                ["bfe"] if <$type>::MIN == 0 => {
                    lanewise!(operands, |a: $type, start: u8, len: u8| right(a, start.into()) & low_bits(len.into()))
                }
                ["bfi"] => lanewise!(operands, |field: $type, into: $type, start: u8, len: u8| {
                    let place = low_bits(len.into()).checked_shl(start.into()).unwrap_or(0);
                    into & !place | field.wrapping_shl(start.into()) & place
                }),
                ["selp"] => lanewise!(operands, |a: $type, b: $type, first: bool| if first { a } else { b }),
                ["setp", relation] => comparison::<$type>(relation, operands)?,
                ["cvt", "rn", "f32"] => lanewise!(operands, |a: $type| a as f32),
                ["cvt", "u8"] => lanewise!(operands, |a: $type| a as u8),
                ["cvt", "u16" | "s16"] => lanewise!(operands, |a: $type| a as u16),
                ["cvt", "u32" | "s32"] => lanewise!(operands, |a: $type| a as u32),
                ["cvt", "u64" | "s64"] => lanewise!(operands, |a: $type| a as u64),
                _ => return None,
            })
        }
    };
}
integer!(of_u16, u16, u32, u32);
integer!(of_i16, i16, i32, i32);
integer!(of_u32, u32, u64, u64);
integer!(of_i32, i32, i64, i64);
integer!(of_u64, u64, u128, u64);
integer!(of_i64, i64, i128, i64);

/// A relation that ends in `u` also holds if either side is NaN.
#[expect(clippy::neg_cmp_op_on_partial_ord, reason = "that is what an unordered comparison is")]
fn comparison<T: Value>(relation: &str, operands: &[Register]) -> Option<Operation> {
    Some(match relation {
        "eq" => lanewise!(operands, |a: T, b: T| a == b),
        "ne" => lanewise!(operands, |a: T, b: T| a.partial_cmp(&b).is_some_and(|order| order.is_ne())),
        "lt" | "lo" => lanewise!(operands, |a: T, b: T| a < b),
        "le" | "ls" => lanewise!(operands, |a: T, b: T| a <= b),
        "gt" | "hi" => lanewise!(operands, |a: T, b: T| a > b),
        "ge" | "hs" => lanewise!(operands, |a: T, b: T| a >= b),
        "equ" => lanewise!(operands, |a: T, b: T| a.partial_cmp(&b).is_none_or(|order| order.is_eq())),
        "neu" => lanewise!(operands, |a: T, b: T| a != b),
        "ltu" => lanewise!(operands, |a: T, b: T| !(a >= b)),
        "leu" => lanewise!(operands, |a: T, b: T| !(a > b)),
        "gtu" => lanewise!(operands, |a: T, b: T| !(a <= b)),
        "geu" => lanewise!(operands, |a: T, b: T| !(a < b)),
        "num" => lanewise!(operands, |a: T, b: T| a.partial_cmp(&b).is_some()),
        "nan" => lanewise!(operands, |a: T, b: T| a.partial_cmp(&b).is_none()),
        _ => return None,
    })
}

fn of_f32(name: &[&str], operands: &[Register]) -> Option<Operation> {
    Some(match name {
        ["mov"] => lanewise!(operands, |a: f32| a),
        ["add"] | ["add", "rn"] => lanewise!(operands, |a: f32, b: f32| a + b),
        ["sub"] | ["sub", "rn"] => lanewise!(operands, |a: f32, b: f32| a - b),
        ["mul"] | ["mul", "rn"] => lanewise!(operands, |a: f32, b: f32| a * b),
        ["div", "rn" | "approx" | "full"] => lanewise!(operands, |a: f32, b: f32| a / b),
        ["fma", "rn"] => lanewise!(operands, |a: f32, b: f32, c: f32| a.mul_add(b, c)),
        ["fma", "rm"] => lanewise!(operands, |a: f32, b: f32, c: f32| {
            let nearest = a.mul_add(b, c);
            let is_above = f64::from(a).mul_add(b.into(), f64::from(c) - f64::from(nearest)) < 0.0;
            if is_above { nearest.next_down() } else { nearest }
        }),
        ["neg"] => lanewise!(operands, |a: f32| -a),
        ["abs"] => lanewise!(operands, |a: f32| a.abs()),
        ["min"] => lanewise!(operands, |a: f32, b: f32| a.min(b)),
        ["max"] => lanewise!(operands, |a: f32, b: f32| a.max(b)),
        ["min", "NaN"] => lanewise!(operands, |a: f32, b: f32| if a.is_nan() || a < b { a } else { b }),
        ["max", "NaN"] => lanewise!(operands, |a: f32, b: f32| if a.is_nan() || a > b { a } else { b }),
        ["copysign"] => lanewise!(operands, |sign: f32, a: f32| a.copysign(sign)),
        ["rcp", "rn" | "approx", ..] => lanewise!(operands, |a: f32| a.recip()),
        ["sqrt", "rn" | "approx", ..] => lanewise!(operands, |a: f32| a.sqrt()),
        ["rsqrt", "approx", ..] => lanewise!(operands, |a: f32| a.sqrt().recip()),
        ["ex2", "approx", ..] => lanewise!(operands, |a: f32| a.exp2()),
        ["lg2", "approx", ..] => lanewise!(operands, |a: f32| a.log2()),
        ["selp"] => lanewise!(operands, |a: f32, b: f32, first: bool| if first { a } else { b }),
        ["setp", relation] => comparison::<f32>(relation, operands)?,
        ["cvt", "sat", "f32"] => lanewise!(operands, |a: f32| if a.is_nan() { 0.0 } else { a.clamp(0.0, 1.0) }),
        ["cvt", "rni", "f32"] => lanewise!(operands, |a: f32| a.round_ties_even()),
        ["cvt", "rzi", "f32"] => lanewise!(operands, |a: f32| a.trunc()),
        ["cvt", "rmi", "f32"] => lanewise!(operands, |a: f32| a.floor()),
        ["cvt", "rzi", "u32"] => lanewise!(operands, |a: f32| a as u32),
        ["cvt", "rzi", "s32"] => lanewise!(operands, |a: f32| a as i32),
        ["cvt", "rn", "bf16"] => lanewise!(operands, |a: f32| to_bf16(a)),
        ["cvt", "rn", "bf16x2"] => lanewise!(operands, |high: f32, low: f32| joined(to_bf16(low), to_bf16(high))),
        _ => return None,
    })
}

fn of_predicate(name: &[&str], operands: &[Register]) -> Option<Operation> {
    Some(match name {
        ["mov"] => lanewise!(operands, |a: bool| a),
        ["not"] => lanewise!(operands, |a: bool| !a),
        ["and"] => lanewise!(operands, |a: bool, b: bool| a & b),
        ["or"] => lanewise!(operands, |a: bool, b: bool| a | b),
        ["xor"] => lanewise!(operands, |a: bool, b: bool| a ^ b),
        _ => return None,
    })
}

fn joined(low: u16, high: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

/// Each of the selector's four nibbles picks one of eight bytes, or with its top bit that byte's sign.
fn permuted(low: u32, high: u32, selector: u32) -> u32 {
    let bytes = u64::from(high) << 32 | u64::from(low);
    u32::from_le_bytes(from_fn(|nth| {
        let nibble = selector >> (4 * nth);
        let byte = (bytes >> (8 * (nibble & 7))) as u8;
        if nibble & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    }))
}

/// `mov` between a register and its two halves.
fn halves(kind: &str, results: &[Register], sources: &[Register]) -> Option<Operation> {
    let half = crate::syntax::bits_of(kind)? as u32 / 2;
    let low_bits = u64::MAX >> (64 - half);
    Some(match (results, sources) {
        (&[whole], &[low, high]) => lanewise!(&[whole, low, high][..], |a: u64, b: u64| b << half | a & low_bits),
        (&[low, high], &[whole]) => Box::new(move |registers, mask| {
            let values = registers.get::<u64>(whole);
            registers.set(low, mask, values.map(|value| value & low_bits));
            registers.set(high, mask, values.map(|value| value >> half & low_bits));
        }),
        _ => return None,
    })
}

/// `None` if the instruction is unknown. `opcode` is split at its dots.
pub fn decode(opcode: &[&str], vectors: &[Vec<Register>]) -> Option<Operation> {
    let (&kind, name) = opcode.split_last()?;
    let operands = &vectors.concat()[..];
    if operands.len() > vectors.len() {
        return if name == ["mov"] { halves(kind, &vectors[0], vectors.get(1)?) } else { None };
    }
    match (name, kind) {
        (["prmt"], "b32") => Some(lanewise!(operands, |a: u32, b: u32, selector: u32| permuted(a, b, selector))),
        (["fma", "rn"], "bf16") => Some(lanewise!(operands, |a: u16, b: u16, c: u16| {
            to_bf16(from_bf16(a).mul_add(from_bf16(b), from_bf16(c)))
        })),
        (["cvt", "f32"], "bf16") => Some(lanewise!(operands, |a: u16| from_bf16(a))),
        (["cvt", "u16" | "u32" | "u64"], "u8") => Some(lanewise!(operands, |a: u8| a)),
        (["cvt", "s16" | "s32" | "s64"], "s8") => Some(lanewise!(operands, |a: i8| a)),
        (_, "pred") => of_predicate(name, operands),
        (_, "f32") => of_f32(name, operands),
        (_, "b16" | "u16") => of_u16(name, operands),
        (_, "b32" | "u32") => of_u32(name, operands),
        (_, "b64" | "u64") => of_u64(name, operands),
        (_, "s16") => of_i16(name, operands),
        (_, "s32") => of_i32(name, operands),
        (_, "s64") => of_i64(name, operands),
        _ => None,
    }
}
