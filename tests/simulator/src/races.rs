//! Finds two threads that touch the same memory, one of them writing, with no barrier between them.

/// A stretch between two barriers of a block. They are numbered from 1 through the whole launch.
type Phase = u32;
/// Stands for several readers in one phase.
const SEVERAL: u32 = u32::MAX;

/// Where a launch has got to.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub phase: Phase,
    pub first_phase_of_block: Phase,
}

#[derive(Clone, Copy, Default)]
struct Touch {
    /// 0 if there was none.
    phase: Phase,
    /// Within its block.
    thread: u32,
}

impl Touch {
    /// Nothing orders two blocks.
    fn is_of_another_block(self, clock: Clock) -> bool {
        self.phase != 0 && self.phase < clock.first_phase_of_block
    }

    fn races_with(self, thread: u32, clock: Clock) -> bool {
        self.is_of_another_block(clock) || (self.phase == clock.phase && self.thread != thread)
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Touch,
    read: Touch,
}

/// The last touches of a range of an allocation.
#[derive(Default)]
pub struct Shadow {
    start: usize,
    /// The logarithm of the bytes to a cell. No store is narrower than a cell, so no race is imagined.
    cell_bits: u32,
    cells: Vec<Cell>,
}

impl Shadow {
    /// Forgets all touches, and turns to another range.
    pub fn cover(&mut self, range: std::ops::Range<usize>, narrowest_store: usize) {
        self.start = range.start / narrowest_store * narrowest_store;
        self.cell_bits = narrowest_store.ilog2();
        self.cells.clear();
        self.cells.resize((range.end - self.start).div_ceil(narrowest_store), Cell::default());
    }

    pub fn clear(&mut self) {
        self.cells.fill(Cell::default());
    }

    fn cells(&mut self, place: usize, len: usize) -> &mut [Cell] {
        let first = (place - self.start) >> self.cell_bits;
        let last = (place - self.start + len - 1) >> self.cell_bits;
        &mut self.cells[first..=last]
    }

    #[inline(always)]
    pub fn read(&mut self, place: usize, len: usize, thread: u32, clock: Clock) -> Result<(), &'static str> {
        for cell in self.cells(place, len) {
            if cell.write.races_with(thread, clock) {
                return Err("a race: it reads what another thread wrote");
            }
            if !cell.read.is_of_another_block(clock) {
                let thread = if cell.read.races_with(thread, clock) { SEVERAL } else { thread };
                cell.read = Touch { phase: clock.phase, thread };
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn write(&mut self, place: usize, len: usize, thread: u32, clock: Clock) -> Result<(), &'static str> {
        for cell in self.cells(place, len) {
            if cell.write.races_with(thread, clock) {
                return Err("a race: it writes what another thread wrote");
            }
            if cell.read.races_with(thread, clock) {
                return Err("a race: it writes what another thread read");
            }
            cell.write = Touch { phase: clock.phase, thread };
        }
        Ok(())
    }
}
