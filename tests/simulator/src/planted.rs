//! Faults that a test can plant in the kernels, to show that the checks can fail.

use crate::Result;
use crate::kernel::{Action, Kernel};
use crate::registers::Registers;

/// The kernel of the weights' gradient, by the start of its name.
const WEIGHT_GRADIENT: &str = "conv_backward_weight";

pub fn plant(fault: &str, kernel: &mut Kernel) -> Result<()> {
    let of_weights = kernel.name.starts_with(WEIGHT_GRADIENT);
    let of_norm = kernel.name.starts_with("normalise");
    let mut barriers = 0;
    for instruction in &mut kernel.code {
        let opcode = instruction.opcode.as_str();
        match (fault, &mut instruction.action) {
            ("drop_term", Action::Mma(mma)) => mma.terms = 15,
            ("drop_wgrad_quarter", Action::Mma(mma)) if of_weights => mma.terms = 12,
            ("swap_a", Action::Mma(mma)) => mma.left.swap(1, 2),
            ("bf16_sums", Action::Mma(mma)) => mma.rounds_sums = true,
            ("half_wgrad", Action::Mma(mma)) if of_weights => mma.scale = 0.5,
            ("off_by_one", Action::Access(load)) if of_norm && opcode.starts_with("ld.global.nc.v") => {
                load.offset = load.offset.wrapping_add(load.len() as u64);
            }
            ("no_barrier", action @ Action::Barrier) if of_weights => {
                barriers += 1;
                if barriers == 2 {
                    *action = Action::Compute(Box::new(|_: &mut Registers, _| {}));
                }
            }
            (
                "drop_term" | "drop_wgrad_quarter" | "swap_a" | "bf16_sums" | "half_wgrad" | "off_by_one"
                | "no_barrier",
                _,
            ) => {}
            _ => return Err(format!("there is no fault `{fault}` to plant")),
        }
    }
    Ok(())
}
