//! Atomic updates, which Burn's own reductions use.

use crate::Result;
use crate::access::Access;
use crate::arithmetic::Operation;
use crate::regions::AddressSpace;
use crate::registers::{Mask, Registers, lanes_of};

pub struct Atomic {
    pub load: Access,
    pub update: Operation,
    pub store: Access,
}

impl Atomic {
    /// One lane after another. It counts as a read, so it races with plain writes, and not with its like.
    pub fn execute(
        &self,
        registers: &mut Registers,
        mask: Mask,
        first_thread: usize,
        space: &mut AddressSpace,
    ) -> Result<()> {
        for lane in lanes_of(mask).map(|lane| 1 << lane) {
            self.load.execute(registers, lane, first_thread, space)?;
            (self.update)(registers, lane);
            let was_lenient = std::mem::replace(&mut space.is_lenient, true);
            self.store.execute(registers, lane, first_thread, space)?;
            space.is_lenient = was_lenient;
        }
        Ok(())
    }
}
