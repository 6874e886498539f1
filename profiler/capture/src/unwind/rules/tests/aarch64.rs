use jprof_common::arch::aarch64::ARCH;

use super::*;

const ENTRY: &str = "sp=sp pc=x30 fp=x29";
const PUSHED: &str = "sp=sp+16 pc=[cfa-8] fp=[cfa-16]";
const BY_FP: &str = "sp=x29+16 pc=[cfa-8] fp=[cfa-16]";

#[test]
fn a_compiled_method_with_a_leaf_call_and_a_return_poll() {
    let listing = &[
        ("1f2003d5", "nop", ENTRY),
        ("e95340d1", "sub x9, sp, #0x14000", ENTRY),
        ("3f0100f9", "str xzr, [x9]", ENTRY),
        ("1f2303d5", "paciaz", ENTRY),
        ("ffc300d1", "sub sp, sp, #48", ENTRY),
        ("fd7b02a9", "stp x29, x30, [sp, #32]", "sp=sp+48 pc=x30 fp=x29"),
        ("fd0301aa", "mov x29, x1", BODY),
        ("ff27bfa9", "stp xzr, x9, [sp, #-16]!", BODY),
        ("00013fd6", "blr x8", "sp=sp+64 pc=[cfa-8] fp=[cfa-16]"),
        ("ff430091", "add sp, sp, #16", "sp=sp+64 pc=[cfa-8] fp=[cfa-16]"),
        ("000100b4", "cbz x0, throw", BODY),
        ("fd7b42a9", "ldp x29, x30, [sp, #32]", BODY),
        ("ffc30091", "add sp, sp, #48", BODY),
        ("9f2303d5", "autiaz", ENTRY),
        ("881740f9", "ldr x8, [x28, #40]", ENTRY),
        ("ff6328eb", "cmp sp, x8", ENTRY),
        ("68000054", "b.hi poll", ENTRY),
        ("c0035fd6", "ret", ENTRY),
        ("00040094", "throw: bl .+4096", BODY),
        ("882300f9", "poll: str x8, [x28, #64]", ENTRY),
        ("00040014", "b .+4096", ENTRY),
        ("00011fd6", "br x8", "trampoline"),
    ];
    check_method(&ARCH, listing, 48, &[0], &[6], 21);
}

#[test]
fn the_prologue_behind_a_patched_entry() {
    for (patch, instruction) in [("00040014", "b wrong_method"), ("a1d5bbd4", "dcps1 #0xdead")] {
        let listing = &[
            (patch, instruction, ENTRY),
            ("ffc300d1", "sub sp, sp, #48", ENTRY),
            ("fd7b02a9", "stp x29, x30, [sp, #32]", "sp=sp+48 pc=x30 fp=x29"),
            ("00000014", "b .", BODY),
        ];
        check_method(&ARCH, listing, 48, &[0], &[3], 4);
    }
}

#[test]
fn a_large_frame_stores_the_pair_first() {
    let listing = &[
        ("fd7bbfa9", "stp x29, x30, [sp, #-16]!", ENTRY),
        ("087282d2", "mov x8, #5008", PUSHED),
        ("ff6328cb", "sub sp, sp, x8", PUSHED),
        ("087282d2", "mov x8, #5008", BODY),
        ("ff63288b", "add sp, sp, x8", BODY),
        ("fd7bc1a8", "ldp x29, x30, [sp], #16", PUSHED),
        ("c0035fd6", "ret", ENTRY),
    ];
    check_method(&ARCH, listing, 5024, &[0], &[], 7);
}

#[test]
fn the_interpreter_builds_and_leaves_a_frame() {
    let listing = &[
        ("880e03cb", "entry: sub x8, x20, x3, lsl #3", "sp=x19 pc=x30 fp=x29 method=x12"),
        ("1fed7c92", "and sp, x8, #-16", "sp=x19 pc=x30 fp=x29 method=x12"),
        ("f45bbaa9", "stp x20, x22, [sp, #-96]!", "sp=x19 pc=x30 fp=x29 method=x12"),
        ("e83303a9", "stp x8, x12, [sp, #48]", "sp=x19 pc=x30 fp=x29 method=x12"),
        ("fd7b05a9", "stp x29, x30, [sp, #80]", "sp=x19 pc=x30 fp=x29 method=[sp+56]"),
        ("fd430191", "add x29, sp, #80", "sp=x19 pc=[sp+88] fp=[sp+80] method=[sp+56]"),
        ("ff4f04a9", "stp xzr, x19, [sp, #64]", "sp=x19 pc=[x29+8] fp=[x29] method=[x29-24]"),
        ("1fed7c92", "and sp, x8, #-16", FRAME),
        ("20011fd6", "br x9", FRAME),
        ("a9835ff8", "return: ldur x9, [x29, #-8]", FRAME),
        ("bf030091", "mov sp, x29", FRAME),
        ("fd7bc1a8", "ldp x29, x30, [sp], #16", "sp=x9 pc=[x29+8] fp=[x29]"),
        ("3f010091", "mov sp, x9", "sp=x9 pc=x30 fp=x29"),
        ("c0035fd6", "ret", ENTRY),
    ];
    check_interpreter(&ARCH, listing, &[(0, 9, true), (9, 14, false)]);
}

#[test]
fn a_stub_that_saves_vectors_and_calls_the_vm() {
    let listing = &[
        ("fd7bbfa9", "stp x29, x30, [sp, #-16]!", ENTRY),
        ("fd030091", "mov x29, sp", PUSHED),
        ("e8038092", "mov x8, #-32", BY_FP),
        ("ff8300d1", "sub sp, sp, #32", BY_FP),
        ("e42f880c", "st1 {v4.1d-v7.1d}, [sp], x8", BY_FP),
        ("e02f000c", "st1 {v0.1d-v3.1d}, [sp]", BY_FP),
        ("e8030091", "mov x8, sp", BY_FP),
        ("880b00f9", "str x8, [x28, #16]", BY_FP),
        ("00013fd6", "blr x8", BY_FP),
        ("e02fdf0c", "ld1 {v0.1d-v3.1d}, [sp], #32", BY_FP),
        ("e42fdf0c", "ld1 {v4.1d-v7.1d}, [sp], #32", BY_FP),
        ("fd7bc1a8", "ldp x29, x30, [sp], #16", BY_FP),
        ("00011fd6", "br x8", ENTRY),
    ];
    check_stub(
        &ARCH,
        listing,
        Shape { anchored_frame: Some((80, 16)), ..Shape::default() },
        Some(0),
    );
}

#[test]
fn a_leaf_stub_and_the_vdso_need_no_bounds() {
    let listing = &[
        ("0414c1a8", "loop: ldp x4, x5, [x0], #16", ENTRY),
        ("424000f1", "subs x2, x2, #16", ENTRY),
        ("c1ffff54", "b.ne loop", ENTRY),
        ("c0035fd6", "ret", ENTRY),
        ("fd7bbea9", "stp x29, x30, [sp, #-32]!", ENTRY),
        ("41e03bd5", "mrs x1, cntvct_el0", "sp=sp+32 pc=[cfa-24] fp=[cfa-32]"),
        ("fd7bc2a8", "ldp x29, x30, [sp], #32", "sp=sp+32 pc=[cfa-24] fp=[cfa-32]"),
        ("c0035fd6", "ret", ENTRY),
    ];
    check(&ARCH, listing, |offset| native_rule(&ARCH, &code_of(listing), offset));
}

#[test]
fn the_signal_trampoline() {
    let listing = &[
        ("681180d2", "mov x8, #139", "RuleKind(6)"),
        ("010000d4", "svc #0", "RuleKind(6)"),
        ("1f2003d5", "nop", "RuleKind(6)"),
    ];
    check(&ARCH, listing, |offset| native_rule(&ARCH, &code_of(listing), offset));
}

#[test]
fn a_library_with_no_tables_has_rules_up_to_the_start_of_its_threads() {
    const ROOT: &str = "RuleKind(8)";
    const FRAMELESS: &str = "sp=sp pc=x30 fp=x29";
    let listing = &[
        ("00000090", "create: adrp x0, start", FRAMELESS),
        ("00300491", "add x0, x0, :lo12:start", FRAMELESS),
        ("c0035fd6", "ret", FRAMELESS),
        ("20003fd6", "start: blr x1", ROOT),
        ("01000094", "bl exit", ROOT),
        ("fe0f1ff8", "exit: str x30, [sp, #-16]!", FRAMELESS),
        ("00000014", "b self", "sp=sp+16 pc=[cfa-16] fp=x29"),
    ];
    let table = bare_library::rules(&ARCH, code_of(listing), 0x5100, &[0x5100]);
    check(&ARCH, listing, |offset| table.at(0x5100 + offset as u64));
}
