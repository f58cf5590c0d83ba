//! A kernel decoded for execution: names become registers, offsets and places in the code.

use crate::Result;
use crate::access::Access;
use crate::arithmetic::{self, Operation};
use crate::atomic::Atomic;
use crate::mma::{self, Mma};
use crate::regions::{LOCAL, PARAMETERS, SHARED, pointer_to};
use crate::registers::{Register, Registers};
use crate::syntax::{self, Statement, Variable, bits_of};
use std::collections::HashMap;
use std::ops::Range;

pub enum Action {
    Compute(Operation),
    Access(Access),
    Atomic(Atomic),
    Mma(Mma),
    Branch(usize),
    Barrier,
    Exit,
}

pub struct Instruction {
    pub guard: Option<(Register, bool)>,
    pub action: Action,
    pub opcode: String,
}

pub struct Kernel {
    pub name: String,
    pub code: Vec<Instruction>,
    /// As each warp starts: with the constants in place.
    pub registers: Registers,
    /// Those that tell a thread where it is, by name, as `%tid.x`.
    pub special: Vec<(String, Register)>,
    /// Each one's place in the block of parameters.
    pub parameters: Vec<Range<usize>>,
    pub static_shared_size: usize,
    pub local_size: usize,
}

#[derive(Default)]
struct Decoder {
    registers: Registers,
    /// Registers, and the constants that hold literals and the offsets of variables.
    names: HashMap<String, Register>,
    labels: HashMap<String, usize>,
    special: Vec<(String, Register)>,
}

impl Kernel {
    pub fn new(ptx: &str) -> Result<Self> {
        let entry = syntax::parse(ptx)?;
        let mut decoder = Decoder::default();
        let parameters = decoder.lay_out(entry.parameters.iter());
        let mut size_of = |space: &str| {
            let mut variables: Vec<_> = entry.variables.iter().filter(|variable| variable.space == space).collect();
            // Shared memory of the launch's size comes last.
            variables.sort_by_key(|variable| variable.size == 0);
            decoder.lay_out(variables.into_iter()).last().map_or(0, |place| place.end)
        };
        let static_shared_size = size_of("shared");
        let local_size = size_of("local").next_multiple_of(16);

        let mut count = 0;
        for statement in &entry.statements {
            match statement {
                Statement::Label(label) => _ = decoder.labels.insert(label.clone(), count),
                Statement::Instruction(_) => count += 1,
                Statement::Registers { .. } => {}
            }
        }
        let mut code = Vec::new();
        for statement in &entry.statements {
            match statement {
                Statement::Registers { names, bits } => decoder.declare(names, *bits),
                Statement::Instruction(instruction) => code.push(decoder.decode(instruction)?),
                Statement::Label(_) => {}
            }
        }
        code.push(Instruction { guard: None, action: Action::Exit, opcode: "ret".into() });
        let Decoder { registers, special, .. } = decoder;
        Ok(Self { name: entry.name, code, registers, special, parameters, static_shared_size, local_size })
    }

    /// In bytes, among the stores whose opcode `counts`.
    pub fn narrowest_store(&self, counts: impl Fn(&str) -> bool) -> usize {
        let lengths = self.code.iter().filter_map(|instruction| match &instruction.action {
            Action::Access(access) if access.stores && counts(&instruction.opcode) => Some(access.len()),
            _ => None,
        });
        lengths.min().unwrap_or(16)
    }
}

impl Decoder {
    fn lay_out<'a>(&mut self, variables: impl Iterator<Item = &'a Variable>) -> Vec<Range<usize>> {
        let mut end: usize = 0;
        let place = |variable: &Variable| {
            let start = end.next_multiple_of(variable.alignment);
            end = start + variable.size;
            self.names.insert(variable.name.clone(), self.registers.add(32, start as u64));
            start..end
        };
        variables.map(place).collect()
    }

    fn declare(&mut self, names: &[String], bits: usize) {
        for name in names {
            self.names.insert(name.clone(), self.registers.add(bits, 0));
        }
    }

    fn constant(&mut self, value: u64) -> Register {
        self.registers.add(if value > u32::MAX.into() { 64 } else { 32 }, value)
    }

    fn operand(&mut self, word: &str) -> Result<Register> {
        if let Some(&register) = self.names.get(word) {
            return Ok(register);
        }
        let is_special =
            ["%tid.", "%ntid.", "%ctaid.", "%nctaid.", "%laneid"].iter().any(|stem| word.starts_with(stem));
        let register = match literal(word) {
            Some(value) => self.constant(value),
            None if is_special || word == "_" => self.registers.add(32, 0),
            None => return Err(format!("unknown operand `{word}`")),
        };
        if is_special {
            self.special.push((word.into(), register));
        }
        self.names.insert(word.into(), register);
        Ok(register)
    }

    fn vector(&mut self, words: &[String]) -> Result<Vec<Register>> {
        words.iter().map(|word| self.operand(word)).collect()
    }

    fn decode(&mut self, instruction: &syntax::Instruction) -> Result<Instruction> {
        let syntax::Instruction { guard, opcode, operands } = instruction;
        let guard = match guard {
            Some((name, wanted)) => Some((self.operand(name)?, *wanted)),
            None => None,
        };
        let action = self.action(opcode, operands)?.ok_or(format!("unknown instruction `{opcode}`"))?;
        Ok(Instruction { guard, action, opcode: opcode.clone() })
    }

    fn action(&mut self, opcode: &str, operands: &[Vec<String>]) -> Result<Option<Action>> {
        let words: Vec<_> = opcode.split('.').collect();
        Ok(match (&words[..], operands) {
            (["ret" | "exit"], []) => Some(Action::Exit),
            (["bar" | "barrier", "sync"], [number]) if number[0] == "0" => Some(Action::Barrier),
            (["bra"] | ["bra", "uni"], [label]) => self.labels.get(&label[0]).copied().map(Action::Branch),
            (["ld", modifiers @ ..], [values, address]) => self.access(false, modifiers, &address[0], values)?,
            (["st", modifiers @ ..], [address, values]) => self.access(true, modifiers, &address[0], values)?,
            (["atom", .., "add", "f32"], [old, address, addend]) => {
                self.atomic_add(&old[0], &address[0], &addend[0])?
            }
            (["cvta", .., space, "u64"], [result, source]) => {
                let Some(region) = region_of_space(space) else { return Ok(None) };
                let name = if words[1] == "to" { "sub" } else { "add" };
                let operands = [self.vector(result)?, self.vector(source)?, vec![self.constant(region)]];
                arithmetic::decode(&[name, "u64"], &operands).map(Action::Compute)
            }
            _ => {
                let Ok(operands) = operands.iter().map(|words| self.vector(words)).collect::<Result<Vec<_>>>() else {
                    return Ok(None);
                };
                if opcode == mma::OPCODE {
                    Mma::new(&operands).map(Action::Mma)
                } else {
                    arithmetic::decode(&words, &operands).map(Action::Compute)
                }
            }
        })
    }

    fn atomic_add(&mut self, old: &str, address: &str, addend: &str) -> Result<Option<Action>> {
        let Some(Action::Access(load)) = self.access(false, &["f32"], address, &[old.into()])? else { return Ok(None) };
        let sum = self.registers.add(32, 0);
        let operands = [vec![sum], load.values.clone(), vec![self.operand(addend)?]];
        let store = Access { stores: true, values: vec![sum], ..load };
        Ok(arithmetic::decode(&["add", "f32"], &operands).map(|update| Action::Atomic(Atomic { load, update, store })))
    }

    /// `address` is as `[%rd4+16]`.
    fn access(&mut self, stores: bool, modifiers: &[&str], address: &str, values: &[String]) -> Result<Option<Action>> {
        let Some((kind, modifiers)) = modifiers.split_last() else { return Ok(None) };
        let is_known = |word: &&str| ["nc", "v2", "v4"].contains(word) || region_of_space(word).is_some();
        let address = address.trim_matches(['[', ']']);
        let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
        let (Some(bits), Some(offset), true) = (bits_of(kind), literal(offset), modifiers.iter().all(is_known)) else {
            return Ok(None);
        };
        let region = modifiers.iter().find_map(|word| region_of_space(word)).unwrap_or(0);
        Ok(Some(Action::Access(Access {
            stores,
            address: self.operand(base)?,
            offset: offset.wrapping_add(region),
            size: bits / 8,
            is_signed: kind.starts_with('s'),
            values: self.vector(values)?,
        })))
    }
}

/// What makes an address in a state space a generic one.
fn region_of_space(space: &str) -> Option<u64> {
    match space {
        "global" => Some(0),
        "param" => Some(pointer_to(PARAMETERS)),
        "shared" => Some(pointer_to(SHARED)),
        "local" => Some(pointer_to(LOCAL)),
        _ => None,
    }
}

fn literal(word: &str) -> Option<u64> {
    let word = word.trim_end_matches('U');
    match ["0x", "0X", "0f", "0F"].iter().find_map(|prefix| word.strip_prefix(prefix)) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse::<i128>().ok().map(|value| value as u64),
    }
}
