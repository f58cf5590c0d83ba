//! Runs a kernel's blocks one after another.

use crate::Result;
use crate::kernel::Kernel;
use crate::memory::{Allocation, Memory};
use crate::races::{Clock, Shadow};
use crate::regions::{AddressSpace, LOCAL, PARAMETERS, Region, SHARED, pointer_to};
use crate::registers::{LANES, Mask};
use crate::warp::Warp;

/// Shared memory's place in [`AddressSpace::shadows`].
const SHARED_SHADOW: usize = 0;

pub enum Argument {
    Value(Vec<u8>),
    Buffer {
        address: u64,
        /// In bytes. Without it, the buffer reaches to the end of its allocation.
        len: Option<usize>,
        is_writable: bool,
    },
}

pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_size: usize,
    pub arguments: Vec<Argument>,
    /// Lets races and reads of unwritten memory pass, as a card does.
    pub is_lenient: bool,
}

impl Launch<'_> {
    pub fn run(&self, memory: &mut Memory) -> Result<()> {
        let lasting = memory.allocations.len();
        let result = self.address_space(memory).and_then(|mut space| self.run_blocks(&mut space));
        memory.allocations.truncate(lasting);
        result
    }

    fn threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }

    fn address_space<'m>(&self, memory: &'m mut Memory) -> Result<AddressSpace<'m>> {
        let kernel = self.kernel;
        let mut parameters = Allocation::new(kernel.parameters.last().map_or(0, |place| place.end));
        let mut buffers = Vec::new();
        for (nth, (argument, place)) in self.arguments.iter().zip(&kernel.parameters).enumerate() {
            match argument {
                Argument::Value(bytes) => parameters.write(place.start, bytes),
                &Argument::Buffer { address, len, is_writable } => {
                    let (allocation, range) = memory.find(address, len)?;
                    let is_written = memory.allocations[allocation].is_written(range.clone());
                    let name = format!("argument {nth}");
                    buffers.push(Region { name, allocation, range, is_writable, is_written, ..Region::default() });
                    parameters.write(place.start, &pointer_to(LOCAL + buffers.len()).to_le_bytes());
                }
            }
        }

        let shared_size = kernel.static_shared_size + self.dynamic_shared_size;
        let shadows = &mut memory.shadows;
        shadows.resize_with(shadows.len().max(1 + buffers.len()), Shadow::default);
        shadows[SHARED_SHADOW].cover(0..shared_size, kernel.narrowest_store(|opcode| !opcode.contains("global")));
        shadow_writable(&mut buffers, shadows, kernel.narrowest_store(|opcode| !opcode.contains("shared")));
        let mut regions: Vec<Region> = (0..=LOCAL).map(|_| Region::default()).collect();
        let mut temporary = |name: &str, len: usize, allocation: Allocation| {
            memory.allocations.push(allocation);
            let allocation = memory.allocations.len() - 1;
            Region { name: name.into(), allocation, range: 0..len, is_writable: true, ..Region::default() }
        };
        regions[PARAMETERS] = Region {
            is_writable: false,
            is_written: true,
            ..temporary("the parameters", parameters.bytes.len(), parameters)
        };
        regions[SHARED] = Region {
            shadow: Some(SHARED_SHADOW),
            ..temporary("shared memory", shared_size, Allocation::new(shared_size))
        };
        regions[LOCAL] = Region {
            thread_stride: kernel.local_size,
            ..temporary("local memory", kernel.local_size, Allocation::new(kernel.local_size * self.threads()))
        };
        regions.extend(buffers);
        Ok(AddressSpace {
            allocations: &mut memory.allocations,
            regions,
            shadows,
            clock: Clock::default(),
            is_lenient: self.is_lenient,
        })
    }

    fn run_blocks(&self, space: &mut AddressSpace) -> Result<()> {
        let warp = |first_thread: usize| Warp {
            registers: self.kernel.registers.clone(),
            first_thread,
            lanes: Mask::MAX >> LANES.saturating_sub(self.threads() - first_thread),
        };
        let mut warps: Vec<_> = (0..self.threads()).step_by(LANES).map(warp).collect();
        for block in 0..self.grid.iter().product() {
            for region in [SHARED, LOCAL] {
                space.allocations[space.regions[region].allocation].written.fill(false);
            }
            space.shadows[SHARED_SHADOW].clear();
            space.clock.first_phase_of_block = space.clock.phase + 1;
            for warp in &mut warps {
                self.locate(warp, block);
            }
            self.run_block(&mut warps, space).map_err(|fault| format!("block {block}: {fault}"))?;
        }
        Ok(())
    }

    /// Tells each thread where it is.
    fn locate(&self, warp: &mut Warp, block: u32) {
        let coordinate =
            |index: u32, shape: [u32; 3], axis: usize| index / shape[..axis].iter().product::<u32>() % shape[axis];
        for (name, register) in &self.kernel.special {
            let (name, axis) = name.split_once('.').unwrap_or((name, "x"));
            let axis = "xyz".find(axis).unwrap_or(0);
            let values = match name {
                "%tid" => std::array::from_fn(|lane| coordinate((warp.first_thread + lane) as u32, self.block, axis)),
                "%ntid" => [self.block[axis]; LANES],
                "%ctaid" => [coordinate(block, self.grid, axis); LANES],
                "%nctaid" => [self.grid[axis]; LANES],
                _ => std::array::from_fn(|lane| lane as u32),
            };
            warp.registers.set(*register, Mask::MAX, values);
        }
    }

    fn run_block(&self, warps: &mut [Warp], space: &mut AddressSpace) -> Result<()> {
        let mut start = 0;
        loop {
            space.clock.phase += 1;
            let barrier = warps[0].run(self.kernel, start, space)?;
            for warp in &mut warps[1..] {
                if warp.run(self.kernel, start, space)? != barrier {
                    return Err("a divergent barrier: only some warps reach it".into());
                }
            }
            let Some(barrier) = barrier else { return Ok(()) };
            start = barrier + 1;
        }
    }
}

/// Buffers that overlap share a shadow, so that a race through two arguments is seen too.
fn shadow_writable(buffers: &mut [Region], shadows: &mut [Shadow], narrowest_store: usize) {
    let mut sorted: Vec<_> = buffers.iter_mut().collect();
    sorted.sort_by_key(|buffer| (buffer.allocation, buffer.range.start));
    let mut sorted = sorted.into_iter().peekable();
    let mut shadow = SHARED_SHADOW;
    while let Some(first) = sorted.next() {
        let allocation = first.allocation;
        let mut range = first.range.clone();
        let mut group = vec![first];
        while let Some(next) = sorted.next_if(|next| next.allocation == allocation && next.range.start < range.end) {
            range.end = range.end.max(next.range.end);
            group.push(next);
        }
        if group.iter().any(|buffer| buffer.is_writable) {
            shadow += 1;
            shadows[shadow].cover(range, narrowest_store);
            for buffer in group {
                buffer.shadow = Some(shadow);
            }
        }
    }
}
