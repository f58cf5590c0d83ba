use crate::Result;
use crate::kernel::Kernel;
use crate::launch::{Argument, Launch};
use crate::memory::Memory;
use crate::registers::to_bf16;
use crate::signature::Signature;

const THREADS: usize = 64;

/// Runs `body` in blocks of 64 threads, and returns the output. `%in` and `%out` point at this thread's word, `%own` at its
/// word of shared memory. The input and the output are neighbours in one allocation, as in a pool.
fn run_blocks(blocks: u32, input: &[u32], body: &str) -> Result<Vec<u32>> {
    let ptx = format!(
        ".extern .shared .align 16 .b8 tile[];
        .visible .entry test(.param .u64 input, .param .u64 output) {{
            .reg .pred %p<4>; .reg .b32 %r<20>; .reg .b32 %thread, %own; .reg .b64 %in, %out, %step;
            mov.u32 %thread, %tid.x;
            mul.wide.u32 %step, %thread, 4;
            ld.param.u64 %in, [input];   add.s64 %in, %in, %step;
            ld.param.u64 %out, [output]; add.s64 %out, %out, %step;
            mov.u32 %own, tile;          mad.lo.s32 %own, %thread, 4, %own;
            {body}
        }}"
    );
    let kernel = Kernel::new(&ptx)?;
    let mut memory = Memory::default();
    let len = 4 * input.len();
    let first = memory.allocate(2 * len);
    let second = first + len as u64;
    memory.write(first, &input.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())?;
    let arguments = vec![
        Argument::Buffer { address: first, len: Some(len), is_writable: false },
        Argument::Buffer { address: second, len: Some(len), is_writable: true },
    ];
    let grid = [blocks, 1, 1];
    let block = [THREADS as u32, 1, 1];
    Launch { kernel: &kernel, grid, block, dynamic_shared_size: 4 * THREADS, arguments, is_lenient: false }
        .run(&mut memory)?;
    Ok(memory.read(second, len)?.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

fn run(body: &str) -> Result<Vec<u32>> {
    run_blocks(1, &(100..100 + THREADS as u32).collect::<Vec<_>>(), body)
}

#[track_caller]
fn assert_stops(result: Result<Vec<u32>>, phrase: &str) {
    let fault = result.unwrap_err();
    assert!(fault.contains(phrase), "{fault}");
}

/// Reverses the block's words through shared memory.
const REVERSE: &str = "ld.global.u32 %r1, [%in]; st.shared.u32 [%own], %r1; bar.sync 0;
    sub.s32 %r2, 252, %own; ld.shared.u32 %r3, [%r2]; st.global.u32 [%out], %r3;";

#[test]
fn warps_meet_at_a_barrier() {
    assert_eq!(run(REVERSE).unwrap(), (100..164).rev().collect::<Vec<_>>());
}

#[test]
fn lanes_that_part_come_together_again() {
    let triangle = "mov.u32 %r1, 0; mov.u32 %r2, 0;
        LOOP: setp.ge.u32 %p1, %r2, %thread; @%p1 bra DONE; add.s32 %r2, %r2, 1; add.s32 %r1, %r1, %r2; bra.uni LOOP;
        DONE: bar.sync 0; st.global.u32 [%out], %r1;";
    assert_eq!(run(triangle).unwrap(), (0..64).map(|n| n * (n + 1) / 2).collect::<Vec<_>>());
}

#[test]
fn lanes_load_from_one_place_or_from_different_buffers() {
    let pair = "ld.param.u64 %in, [input]; ld.global.v2.u32 {%r1, %r2}, [%in+8]; st.global.u32 [%out], %r2;";
    assert_eq!(run(pair).unwrap(), [103; THREADS]);
    let signed = "ld.param.u64 %in, [input]; ld.global.s8 %r1, [%in+252]; st.global.u32 [%out], %r1;";
    assert_eq!(run(signed).unwrap(), [(163 - 256) as u32; THREADS]);
    let mixed = "st.global.u32 [%out], 7; setp.lt.u32 %p1, %thread, 2; selp.b64 %in, %in, %out, %p1;
        ld.global.u32 %r1, [%in]; st.global.u32 [%out], %r1;";
    assert_eq!(run(mixed).unwrap()[..4], [100, 101, 7, 7]);
}

#[test]
fn atomic_additions_are_all_counted() {
    let count = "st.global.u32 [%out], 0; bar.sync 0; ld.param.u64 %out, [output];
        atom.relaxed.add.f32 %r1, [%out], 0f3F800000;";
    assert_eq!(run(count).unwrap()[..2], [64_f32.to_bits(), 0]);
    assert_stops(run(&count.replace("bar.sync 0;", "")), "a race");
}

#[test]
fn instructions_give_the_manuals_results() {
    let cases = [
        ("shr.s32 %r1, -8, 40;", u32::MAX),
        ("shr.u32 %r1, -8, 40;", 0),
        ("mul.hi.u32 %r1, 0x80000000, 6;", 3),
        ("rem.u32 %r1, 17, 5;", 2),
        ("bfi.b32 %r1, 0xff, 0x1234, 4, 4;", 0x12f4),
        ("bfe.u32 %r1, 0x1234, 8, 4;", 2),
        ("prmt.b32 %r1, 0x44338211, 0x88776655, 0x9540;", 0xff66_5511),
        ("{ .reg .b16 a, b; mov.b32 {a, b}, 0x12345678; mov.b32 %r1, {b, a}; }", 0x5678_1234),
        // Halfway cases go to the even neighbour.
        ("cvt.rn.bf16.f32 %r1, 0f3F808000;", 0x3f80),
        ("cvt.rn.bf16.f32 %r1, 0f3F818000;", 0x3f82),
        // 1 − 2⁻³⁰ is 1 to the nearest, and not when rounded down.
        ("fma.rm.f32 %r1, 0fB0800000, 0f3F800000, 0f3F800000;", 0x3f7f_ffff),
        ("setp.geu.f32 %p1, 0f7FC00000, 0f00000000; selp.u32 %r1, 1, 0, %p1;", 1),
        ("setp.ne.f32 %p1, 0f7FC00000, 0f00000000; selp.u32 %r1, 1, 0, %p1;", 0),
        ("max.f32 %r1, 0f7FC00000, 0f3F800000;", 0x3f80_0000),
    ];
    for (code, expected) in cases {
        assert_eq!(run(&format!("{code} st.global.u32 [%out], %r1;")).unwrap()[0], expected, "{code}");
    }
}

#[test]
fn mma_multiplies_matrices() {
    let left = |row: usize, term: usize| (row * 3 + term * 5) as f32 % 7.0 - 3.0;
    let right = |term: usize, column: usize| (term + column * column) as f32 % 5.0;
    let pair = |low: f32, high: f32| u32::from(to_bf16(high)) << 16 | u32::from(to_bf16(low));
    // Six rows of registers, with each lane's elements as the PTX manual's figures have them.
    let mut input = vec![0; 6 * THREADS];
    for thread in 0..THREADS {
        let group = thread % 32 / 4;
        let first = thread % 4 * 2;
        for (nth, (row, term)) in [(0, 0), (8, 0), (0, 8), (8, 8)].into_iter().enumerate() {
            input[nth * THREADS + thread] = pair(left(group + row, first + term), left(group + row, first + term + 1));
        }
        for (nth, term) in [(4, 0), (5, 8)] {
            input[nth * THREADS + thread] = pair(right(first + term, group), right(first + term + 1, group));
        }
    }
    let loads: String = (0..6).map(|nth| format!("ld.global.u32 %r{nth}, [%in+{}];", 256 * nth)).collect();
    let stores: String = (0..4).map(|nth| format!("st.global.u32 [%out+{}], %r1{nth};", 256 * nth)).collect();
    let one = "0f3F800000";
    let operands = format!("{{%r10,%r11,%r12,%r13}}, {{%r0,%r1,%r2,%r3}}, {{%r4,%r5}}, {{{one},{one},{one},{one}}}");
    let mma = format!("{} {operands};", crate::mma::OPCODE);

    let output = run_blocks(1, &input, &format!("{loads} {mma} {stores}")).unwrap();
    for (index, &found) in output[..4 * THREADS].iter().enumerate() {
        let nth = index / THREADS;
        let row = index % 32 / 4 + nth / 2 * 8;
        let column = index % 4 * 2 + nth % 2;
        let expected: f32 = (0..16).map(|term| left(row, term) * right(term, column)).sum();
        assert_eq!(f32::from_bits(found), expected + 1.0);
    }
    let partial = format!("{loads} setp.ne.s32 %p1, %thread, 5; @%p1 {mma}");
    assert_stops(run_blocks(1, &input, &partial), "without its whole warp");
}

#[test]
fn an_access_outside_its_own_buffer_stops_it() {
    assert_stops(run("ld.global.u32 %r1, [%in+4];"), "out of bounds: thread 63, 4 bytes at 256 of argument 0");
    assert_stops(run("st.global.u32 [%out+-4], 1;"), "out of bounds: thread 0, 4 bytes at -4 of argument 1");
    assert_stops(run("ld.global.u32 %r1, [%in+4294967296];"), "out of bounds: thread 0, 4 bytes at 4294967296");
    assert_stops(run("st.shared.u32 [%own+4], 1;"), "of shared memory");
    assert_stops(run("ld.global.u32 %r1, [%step];"), "a wild pointer");
    assert_stops(run("st.global.u32 [%in], 1;"), "a write to a constant");
}

#[test]
fn a_misaligned_access_stops_it() {
    assert_stops(run("setp.lt.u32 %p1, %thread, 2; @%p1 ld.global.v2.u32 {%r1, %r2}, [%in];"), "misaligned: thread 1");
}

#[test]
fn a_race_stops_it() {
    assert_stops(run(&format!("st.shared.u32 [%own], 0; bar.sync 0; {}", REVERSE.replace("bar.sync 0;", ""))), "race");
    assert_stops(run(&format!("{REVERSE} st.shared.u32 [%own], 0;")), "race");
    assert_stops(run("st.shared.u32 [tile], %thread;"), "writes what another thread wrote");
    // All of a warp read one word, which one of them wrote or then writes.
    for writer in [0, 1, 31] {
        let write = format!("setp.eq.u32 %p1, %thread, {writer}; @%p1 st.shared.u32 [tile], 1;");
        let read = "setp.lt.u32 %p2, %thread, 32; @%p2 ld.shared.u32 %r1, [tile];";
        assert_stops(run(&format!("{write} {read}")), "reads what another thread wrote");
        assert_stops(run(&format!("{write} bar.sync 0; {read} {write}")), "writes what another thread read");
    }
    // A barrier doesn't order two blocks.
    assert_stops(run_blocks(2, &[0; THREADS], "bar.sync 0; st.global.u32 [%out], 1;"), "block 1: a race");
}

#[test]
fn a_read_of_unwritten_memory_stops_it() {
    assert_stops(run("ld.global.u32 %r1, [%out];"), "unwritten memory");
    // What one block left in shared memory is nothing to the next.
    let stale =
        "mov.u32 %r1, %ctaid.x; setp.eq.s32 %p1, %r1, 0; @%p1 st.shared.u32 [%own], 1; ld.shared.u32 %r2, [%own];";
    assert_stops(run_blocks(2, &[0; THREADS], stale), "block 1: a read of unwritten memory");
}

#[test]
fn a_divergent_barrier_stops_it() {
    for threads in [5, 32] {
        assert_stops(run(&format!("setp.lt.u32 %p1, %thread, {threads}; @%p1 bar.sync 0;")), "divergent barrier");
    }
}

#[test]
fn an_unknown_instruction_stops_it() {
    assert_stops(run("vabsdiff.u32.u32.u32 %r1, %r2, %r3;"), "unknown instruction `vabsdiff.u32.u32.u32`");
    assert_stops(run("add.rz.f32 %r1, %r2, %r3;"), "unknown instruction");
}

#[test]
fn a_buffers_length_comes_from_the_signature() {
    let ptx = "// C++ float scalars_f32[2];uint32_t static_meta[2];
// C++ __global__ void __launch_bounds__(256) k(__nv_bfloat16_4 const* const a, float * const b, info_st const info) {";
    let info: Vec<_> = [0_u32, 0, 3, 5].iter().flat_map(|word| word.to_le_bytes()).collect();
    let arguments = Signature::new(ptx).unwrap().arguments(&[&7_u64.to_le_bytes(), &9_u64.to_le_bytes(), &info]);
    assert!(matches!(
        arguments[..],
        [
            Argument::Buffer { address: 7, len: Some(24), is_writable: false },
            Argument::Buffer { address: 9, len: Some(20), is_writable: true },
            Argument::Value(_)
        ]
    ));
}
