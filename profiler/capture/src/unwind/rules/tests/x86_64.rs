use jprof_common::arch::x86_64::ARCH;

use super::*;

const ENTRY: &str = "sp=rsp+8 pc=[cfa-8] fp=rbp";
const PUSHED_FP: &str = "sp=rsp+16 pc=[cfa-8] fp=[cfa-16]";
const BY_FP: &str = "sp=rbp+16 pc=[cfa-8] fp=[cfa-16]";

#[test]
fn a_compiled_method_from_its_entries_to_its_return_poll() {
    let listing = &[
        ("3b4608", "cmp eax, [rsi+8]", ENTRY),
        ("0f8500100000", "jne ic_miss", ENTRY),
        ("89842400c0feff", "mov [rsp-0x14000], eax", ENTRY),
        ("55", "push rbp", ENTRY),
        ("4883ec20", "sub rsp, 32", PUSHED_FP),
        ("41817f2000000000", "cmp dword [r15+32], 0", BODY),
        ("488bea", "mov rbp, rdx", BODY),
        ("7411", "je throw", BODY),
        ("4883c420", "add rsp, 32", BODY),
        ("5d", "pop rbp", PUSHED_FP),
        ("493b6728", "cmp rsp, [r15+40]", ENTRY),
        ("7708", "ja poll", ENTRY),
        ("c3", "ret", ENTRY),
        ("0f1f440000", "nop", ANY),
        ("ffd0", "throw: call rax, which never returns", BODY),
        ("4d899738050000", "poll: mov [r15+0x538], r10", ENTRY),
        ("e900100000", "jmp safepoint_blob", ENTRY),
        ("48bb0000000000000000", "mov rbx, method", "trampoline"),
        ("e900100000", "jmp c2i", "trampoline"),
        ("e900100000", "handler: jmp exception_blob", BODY),
        ("e800000000", "deopt: call next", BODY),
        ("48832c2405", "sub qword [rsp], 5", "sp=rsp+56 pc=[cfa-8] fp=[cfa-16]"),
    ];
    check_method(&ARCH, listing, 48, &[0, 2], &[6, 19, 20], 17);
}

#[test]
fn a_native_method_that_returns_from_an_older_frame() {
    let listing = &[
        ("55", "push rbp", ENTRY),
        ("488bec", "mov rbp, rsp", PUSHED_FP),
        ("ffd0", "call freeze", BY_FP),
        ("750d", "jne pinned", BY_FP),
        ("498ba738050000", "mov rsp, [r15+0x538]", BY_FP),
        ("4883c440", "add rsp, 64", BY_FP),
        ("5d", "pop rbp", BY_FP),
        ("c3", "ret", ENTRY),
        ("c9", "pinned: leave", BY_FP),
        ("c3", "ret", ENTRY),
    ];
    let code = code_of(listing);
    let points = MethodPoints { entries: vec![0], full_frame: Vec::new(), trampolines: code.len() };
    let table = compiled(&ARCH, code, 16, false, &points, 0);
    check(&ARCH, listing, |offset| table.at(offset as u64));
}

#[test]
fn a_table_of_cases_among_the_code_is_not_read_as_instructions() {
    let plain = ("48630c88", "movsxd rcx, [rax+rcx*4]", "0800000050ffffff");
    let hashed = ("48634cc804", "movsxd rcx, [rax+rcx*8+4]", "5000000008000000");
    for (load, text, table) in [plain, hashed] {
        let listing = &[
            ("90".repeat(0xb0).leak() as &str, "earlier cases", BODY),
            ("488d050a000000", "lea rax, [table]", BODY),
            (load, text, BODY),
            ("4801c8", "add rax, rcx", BODY),
            ("ffe0", "jmp rax", BODY),
            (&"90"[..10 - load.len()], "nop", ANY),
            (table, "table: two entries or one, whose byte 50 is also `push rax`", ANY),
            ("90", "a case that only the table leads to", BODY),
            ("ebfe", "jmp self", BODY),
        ];
        check_method(&ARCH, listing, 32, &[], &[], listing.len());
    }
}

#[test]
fn a_library_with_no_tables_has_rules_up_to_the_start_of_its_threads() {
    const ROOT: &str = "RuleKind(8)";
    const PUSHED: &str = "sp=rsp+16 pc=[cfa-8] fp=rbp";
    let listing = &[
        ("53", "create: push rbx", ENTRY),
        ("488d3d0a000000", "lea rdi, [start]", PUSHED),
        ("7406", "je done", PUSHED),
        ("50", "push rax", PUSHED),
        ("e80a000000", "call exit", "sp=rsp+24 pc=[cfa-8] fp=rbp"),
        ("5b", "done: pop rbx", PUSHED),
        ("c3", "ret", ENTRY),
        ("ffd7", "start: call rdi", ROOT),
        ("e801000000", "call exit", ROOT),
        ("90", "nop", ANY),
        ("55", "exit: push rbp", ENTRY),
        ("f4", "hlt", PUSHED_FP),
        ("c3", "ret", ANY),
    ];
    let table = bare_library::rules(&ARCH, code_of(listing), 0x1000, &[0x1000]);
    check(&ARCH, listing, |offset| table.at(0x1000 + offset as u64));
}

#[test]
fn a_small_leaf_saves_its_frame_pointer_last() {
    let listing = &[
        ("4881ec18000000", "sub rsp, 24", ENTRY),
        ("48896c2410", "mov [rsp+16], rbp", "sp=rsp+32 pc=[cfa-8] fp=rbp"),
        ("488bec", "mov rbp, rsp", BODY),
        ("ebfe", "jmp self", BODY),
    ];
    check_method(&ARCH, listing, 32, &[0], &[], 4);
}

#[test]
fn a_barrier_stub_moves_sp_in_the_middle_of_a_method() {
    const LOWERED: &str = "sp=rsp+64 pc=[cfa-8] fp=[cfa-16]";
    let listing = &[
        ("55", "push rbp", ENTRY),
        ("4883ec10", "sub rsp, 16", PUSHED_FP),
        ("7509", "jne barrier", BODY),
        ("ff3424", "back: push qword [rsp]", BODY),
        ("8f442408", "pop qword [rsp+8]", "sp=rsp+40 pc=[cfa-8] fp=[cfa-16]"),
        ("ffe0", "jmp rax, to a case of a switch", BODY),
        ("4883ec20", "barrier: sub rsp, 32", BODY),
        ("48890424", "mov [rsp], rax", LOWERED),
        ("ffd0", "call rax", LOWERED),
        ("4883c420", "add rsp, 32", LOWERED),
        ("ebe7", "jmp back", BODY),
        ("ffc0", "a case: inc eax", BODY),
    ];
    check_method(&ARCH, listing, 32, &[0], &[], 12);
}

#[test]
fn a_patched_entry_and_an_osr_entry() {
    let listing = &[
        ("e900100000feff", "jmp wrong_method, over the stack bang", ENTRY),
        ("55", "push rbp", ENTRY),
        ("4883ec10", "sub rsp, 16", PUSHED_FP),
        ("ebfe", "jmp self", BODY),
        ("55", "osr: push rbp", ENTRY),
        ("4883ec10", "sub rsp, 16", PUSHED_FP),
        ("ebf7", "jmp to the loop", BODY),
    ];
    check_method(&ARCH, listing, 32, &[0, 4], &[3], 7);
}

#[test]
fn what_is_left_of_an_instruction_that_c1_has_yet_to_patch_is_no_code() {
    let mut listing = vec![
        ("55", "push rbp", ENTRY),
        ("4883ec10", "sub rsp, 16", PUSHED_FP),
        ("e9510000000000000000", "jmp to the stub, over movabs rdx, 0", BODY),
        ("e951000000", "jmp further, which hides a push from a decoder that is out of step", BODY),
        ("488bd7", "mov rdx, rdi", BODY),
    ];
    listing.extend([("90", "nop", BODY); 53]);
    listing.extend([
        ("48ba0000000000000000", "the copy of the movabs", ANY),
        ("b80005050a", "the record", ANY),
        ("e800100000", "call patching", BODY),
        ("ebfe", "jmp self", BODY),
    ]);
    check_method(&ARCH, &listing, 32, &[0], &[2], listing.len());
}

#[test]
fn a_patch_over_the_other_first_instructions() {
    let leaf = &[
        ("e9001000000000", "jmp wrong_method, over sub rsp, 24", ENTRY),
        ("48896c2410", "mov [rsp+16], rbp", "sp=rsp+32 pc=[cfa-8] fp=rbp"),
        ("ebfe", "jmp self", BODY),
    ];
    check_method(&ARCH, leaf, 32, &[0], &[], 3);
    let padded = &[
        ("e900100000", "jmp wrong_method, over a nop", ENTRY),
        ("55", "push rbp", ENTRY),
        ("4883ec10", "sub rsp, 16", PUSHED_FP),
        ("ebfe", "jmp self", BODY),
    ];
    check_method(&ARCH, padded, 32, &[0], &[], 4);
}

#[test]
fn a_native_wrapper_leaves_by_its_frame_pointer() {
    let listing = &[
        ("55", "push rbp", ENTRY),
        ("488bec", "mov rbp, rsp", PUSHED_FP),
        ("4883ec40", "sub rsp, 64", BY_FP),
        ("ffd0", "call rax", BY_FP),
        ("c9", "leave", BY_FP),
        ("49837f0800", "cmp qword [r15+pending_exception], 0", ENTRY),
        ("c3", "ret", ENTRY),
    ];
    let points = MethodPoints {
        entries: vec![0],
        full_frame: vec![offset_of(listing, 3)],
        trampolines: usize::MAX,
    };
    let table = compiled(&ARCH, code_of(listing), 80, false, &points, 0);
    check(&ARCH, listing, |offset| table.at(offset as u64));
}

#[test]
fn a_method_handle_intrinsic_has_no_frame() {
    check_method(
        &ARCH,
        &[("8b5e24", "mov ebx, [rsi+36]", ENTRY), ("ff6340", "jmp [rbx+64]", ENTRY)],
        0,
        &[0],
        &[],
        2,
    );
}

#[test]
fn the_interpreter_builds_and_leaves_a_frame() {
    const IN_RAX: &str = "sp=r13 pc=rax fp=rbp method=rbx";
    let listing = &[
        ("58", "entry: pop rax", "sp=r13 pc=[rsp] fp=rbp method=rbx"),
        ("6a00", "local: push 0", IN_RAX),
        ("ffca", "dec edx", IN_RAX),
        ("7ffa", "jg local", IN_RAX),
        ("50", "push rax", IN_RAX),
        ("55", "push rbp", "sp=r13 pc=[rsp] fp=rbp method=rbx"),
        ("488bec", "mov rbp, rsp", "sp=r13 pc=[rsp+8] fp=[rsp] method=rbx"),
        ("4155", "push r13", "sp=r13 pc=[rbp+8] fp=[rbp] method=rbx"),
        ("6a00", "push 0", "sp=[rbp-8] pc=[rbp+8] fp=[rbp] method=rbx"),
        ("4c8b6b08", "mov r13, [rbx+8]", "sp=[rbp-8] pc=[rbp+8] fp=[rbp] method=rbx"),
        ("53", "push rbx", "sp=[rbp-8] pc=[rbp+8] fp=[rbp] method=rbx"),
        ("41ff24da", "jmp [r10+rbx*8]", FRAME),
        ("488b5df8", "return: mov rbx, [rbp-8]", FRAME),
        ("c9", "leave", FRAME),
        ("415d", "pop r13", "sp=rbx pc=[rsp] fp=rbp"),
        ("488be3", "mov rsp, rbx", "sp=rbx pc=r13 fp=rbp"),
        ("41ffe5", "jmp r13", "sp=rsp pc=r13 fp=rbp"),
        ("58", "iadd: pop rax", FRAME),
        ("41ff24da", "jmp [r10+rbx*8]", FRAME),
        ("f20f51442408", "sqrt entry: sqrtsd xmm0, [rsp+8]", "sp=r13 pc=[rsp] fp=rbp method=rbx"),
        ("58", "pop rax", "sp=r13 pc=[rsp] fp=rbp method=rbx"),
        ("ffe0", "jmp rax", IN_RAX),
    ];
    check_interpreter(&ARCH, listing, &[(0, 12, true), (12, 19, false), (19, 22, true)]);
}

#[test]
fn adapters_move_the_return_address() {
    let listing = &[
        ("488b0424", "i2c: mov rax, [rsp]", ENTRY),
        ("4c8bdc", "mov r11, rsp", ENTRY),
        ("4883e4f0", "and rsp, -16", ENTRY),
        ("50", "push rax", "sp=r11+8 pc=[cfa-8] fp=rbp"),
        ("ff6340", "jmp [rbx+64]", "sp=r11+8 pc=[cfa-8] fp=rbp"),
        ("58", "c2i: pop rax", ENTRY),
        ("4c8bec", "mov r13, rsp", "sp=rsp pc=rax fp=rbp"),
        ("4883ec20", "sub rsp, 32", "sp=rsp pc=rax fp=rbp"),
        ("48890424", "mov [rsp], rax", "sp=rsp+32 pc=rax fp=rbp"),
        ("ffe1", "jmp rcx", "sp=rsp+32 pc=[cfa-32] fp=rbp"),
    ];
    let mut analysis = Analysis::new(&ARCH, code_of(listing), Shape::default());
    analysis.cover_all(0..usize::MAX, [], ARCH.frameless);
    check(&ARCH, listing, |offset| analysis.rule_at(offset));
}

#[test]
fn stubs_among_data_need_no_bounds() {
    let listing = &[
        ("c350505848b8", "a table of constants", ANY),
        ("55", "push rbp", ENTRY),
        ("488bec", "mov rbp, rsp", PUSHED_FP),
        ("4883e4e0", "and rsp, -32", BY_FP),
        ("c9", "leave", BY_FP),
        ("c3", "ret", ENTRY),
        ("50", "d2i_fixup: push rax", ENTRY),
        ("51", "push rcx", "sp=rsp+16 pc=[cfa-8] fp=rbp"),
        ("59", "pop rcx", "sp=rsp+24 pc=[cfa-8] fp=rbp"),
        ("58", "pop rax", "sp=rsp+16 pc=[cfa-8] fp=rbp"),
        ("c3", "ret", ENTRY),
    ];
    check_stub(&ARCH, listing, Shape::default(), None);
}

#[test]
fn the_entry_barrier_stub_pushes_a_spare_word() {
    let listing = &[
        ("6aff", "push -1", ENTRY),
        ("55", "push rbp", "sp=rsp+16 pc=[cfa-8] fp=rbp"),
        ("488bec", "mov rbp, rsp", "sp=rsp+24 pc=[cfa-8] fp=[cfa-24]"),
        ("ffd0", "call rax", "sp=rbp+24 pc=[cfa-8] fp=[cfa-24]"),
        ("c9", "leave", "sp=rbp+24 pc=[cfa-8] fp=[cfa-24]"),
        ("4883c408", "add rsp, 8", "sp=rsp+16 pc=[cfa-8] fp=rbp"),
        ("c3", "ret", ENTRY),
    ];
    check_stub(&ARCH, listing, Shape::default(), Some(0));
}

#[test]
fn the_safepoint_stub_takes_its_return_address_from_the_thread() {
    let listing = &[
        ("53", "push rbx", "sp=rsp pc=[r15+64] fp=rbp"),
        ("55", "push rbp", "sp=rsp+8 pc=[r15+64] fp=rbp"),
        ("488bec", "mov rbp, rsp", "sp=rsp+16 pc=[r15+64] fp=[cfa-16]"),
        ("49896710", "mov [r15+anchor], rsp", "sp=rbp+16 pc=[r15+64] fp=[cfa-16]"),
        ("498b5f40", "mov rbx, [r15+saved_pc]", "sp=rbp+16 pc=[r15+64] fp=[cfa-16]"),
        ("48895d08", "mov [rbp+8], rbx", "sp=rbp+16 pc=rbx fp=[cfa-16]"),
        ("ffd0", "call rax", BY_FP),
        ("5d", "pop rbp", BY_FP),
        ("c3", "ret", ENTRY),
    ];
    check_stub(
        &ARCH,
        listing,
        Shape { anchored_frame: Some((16, 16)), ..Shape::default() },
        Some(0),
    );
}

#[test]
fn the_exception_stub_carries_the_pc_in_a_register() {
    let listing = &[
        ("52", "push rdx", "sp=rsp pc=rdx fp=rbp"),
        ("55", "push rbp", "sp=rsp+8 pc=[cfa-8] fp=rbp"),
        ("49896710", "mov [r15+anchor], rsp", PUSHED_FP),
        ("4883e4f0", "and rsp, -16", PUSHED_FP),
        ("ffd0", "call rax", PUSHED_FP),
        ("5d", "pop rbp", PUSHED_FP),
        ("5a", "pop rdx", "sp=rsp+8 pc=[cfa-8] fp=rbp"),
        ("498b5740", "mov rdx, [r15+exception_pc]", "sp=rsp pc=rdx fp=rbp"),
        ("41ffe0", "jmp r8", "sp=rsp pc=[rsp-8] fp=rbp"),
    ];
    check_stub(
        &ARCH,
        listing,
        Shape { anchored_frame: Some((16, 16)), ..Shape::default() },
        Some(0),
    );
}

#[test]
fn a_stub_that_replaces_its_return_address_with_a_handler() {
    let listing = &[
        ("55", "push rbp", "sp=rsp+8 pc=rdx fp=rbp"),
        ("488bec", "mov rbp, rsp", "sp=rsp+16 pc=rdx fp=[cfa-16]"),
        ("48895508", "mov [rbp+8], rdx", "sp=rbp+16 pc=rdx fp=[cfa-16]"),
        ("49896710", "mov [r15+anchor], rsp", BY_FP),
        ("ffd0", "call rax", BY_FP),
        ("48894508", "mov [rbp+8], rax", BY_FP),
        ("c9", "leave", BY_FP),
        ("59", "pop rcx", ENTRY),
        ("ffe1", "jmp rcx", "sp=rsp pc=rcx fp=rbp"),
    ];
    check_stub(
        &ARCH,
        listing,
        Shape { anchored_frame: Some((16, 16)), ..Shape::default() },
        Some(0),
    );
}

#[test]
fn stubs_that_end_in_a_jump() {
    let forward_exception =
        &[("ffd0", "call rax", ENTRY), ("5a", "pop rdx", ENTRY), ("ffe3", "jmp rbx", ANY)];
    check_stub(&ARCH, forward_exception, Shape::default(), None);
    let link_to_static = &[
        ("58", "pop rax", "sp=rsp+16 pc=[cfa-16] fp=rbp"),
        ("5b", "pop rbx", "sp=rsp+8 pc=rax fp=rbp"),
        ("50", "push rax", "sp=rsp pc=rax fp=rbp"),
        ("ff6350", "jmp [rbx+80]", ENTRY),
    ];
    check_stub(&ARCH, link_to_static, Shape::default(), None);
}

#[test]
fn system_calls_that_have_no_unwind_information() {
    let signal_return = hex::decode("48c7c00f0000000f0590").unwrap();
    assert_eq!(
        [0, 7, 9].map(|offset| native_rule(&ARCH, &signal_return, offset).kind),
        [RuleKind::SIGNAL; 3]
    );
    // mov eax, 435; syscall; test rax, rax; jl fail; je child; ret
    let clone = hex::decode("b8b30100000f054885c07c187401c3").unwrap();
    assert_eq!(
        [7, 10, 12].map(|offset| native_rule(&ARCH, &clone, offset).kind),
        [RuleKind::CLONING; 3]
    );
}
