//! Runs a warp from one barrier to the next. Where its lanes part, those that are furthest behind in the code go first,
//! which brings them together again.

use crate::Result;
use crate::kernel::{Action, Kernel};
use crate::regions::AddressSpace;
use crate::registers::{Mask, Registers};
use std::collections::BTreeMap;

/// Lanes, by their place in the code.
#[derive(Default)]
struct Paths(BTreeMap<usize, Mask>);

impl Paths {
    /// Returns all lanes that are now there.
    fn add(&mut self, place: usize, lanes: Mask) -> Mask {
        let there = self.0.entry(place).or_default();
        *there |= lanes;
        *there
    }

    fn first_place(&self) -> usize {
        self.0.first_key_value().map_or(usize::MAX, |(&place, _)| place)
    }
}

pub struct Warp {
    pub registers: Registers,
    /// Lane 0's number in the block.
    pub first_thread: usize,
    pub lanes: Mask,
}

impl Warp {
    /// Runs every lane from `start`. Returns the barrier at which they all wait, or `None` if they all ended.
    pub fn run(&mut self, kernel: &Kernel, start: usize, space: &mut AddressSpace) -> Result<Option<usize>> {
        let mut runnable = Paths::default();
        let mut at_barrier = Paths::default();
        let mut at_mma = Paths::default();
        runnable.add(start, self.lanes);
        while let Some((mut place, mut lanes)) = runnable.0.pop_first() {
            let mut next_path = runnable.first_place();
            while lanes != 0 && place < next_path {
                let instruction = &kernel.code[place];
                let active = match instruction.guard {
                    Some((predicate, true)) => lanes & self.registers.mask(predicate),
                    Some((predicate, false)) => lanes & !self.registers.mask(predicate),
                    None => lanes,
                };
                match &instruction.action {
                    _ if active == 0 => {}
                    Action::Compute(operation) => operation(&mut self.registers, active),
                    Action::Access(access) => access
                        .execute(&mut self.registers, active, self.first_thread, space)
                        .map_err(|fault| format!("{fault}, in `{}`", instruction.opcode))?,
                    Action::Atomic(atomic) => atomic
                        .execute(&mut self.registers, active, self.first_thread, space)
                        .map_err(|fault| format!("{fault}, in `{}`", instruction.opcode))?,
                    Action::Branch(target) if active == lanes => {
                        place = *target;
                        continue;
                    }
                    Action::Branch(target) => {
                        runnable.add(*target, active);
                        next_path = runnable.first_place();
                        lanes &= !active;
                    }
                    Action::Mma(mma) if active == Mask::MAX => mma.execute(&mut self.registers),
                    Action::Mma(_) => {
                        if at_mma.add(place, active) == Mask::MAX {
                            at_mma.0.remove(&place);
                            runnable.add(place, Mask::MAX);
                        }
                        lanes &= !active;
                    }
                    Action::Barrier => {
                        at_barrier.add(place, active);
                        lanes &= !active;
                    }
                    Action::Exit => lanes &= !active,
                }
                place += 1;
            }
            if lanes != 0 {
                runnable.add(place, lanes);
            }
        }

        if !at_mma.0.is_empty() {
            return Err("`mma` without its whole warp".into());
        }
        match at_barrier.0.first_key_value() {
            Some((_, &lanes)) if lanes != self.lanes => Err("a divergent barrier: only some of a warp reach it".into()),
            barrier => Ok(barrier.map(|(&place, _)| place)),
        }
    }
}
