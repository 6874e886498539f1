//! Turns a library's `.eh_frame` into unwind rules, one range of addresses at a time.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, EhFrame, EhFrameOffset, EndianSlice,
    LittleEndian, Operation, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    UnwindTableRow, Vendor,
};
use jprof_common::{
    arch::{FP, NATIVE, Processor, SP, aarch64, x86_64},
    rule::{Place, Rule, RuleKind},
};

/// Larger entries are ignored, since each lookup runs through its function's whole entry. The
/// largest real ones have a few KiB.
const MAX_ENTRY_BYTES: usize = 64 << 10;

const FRAME_POINTER: gimli::Register = match NATIVE.processor {
    Processor::X86_64 => gimli::X86_64::RBP,
    Processor::Aarch64 => gimli::AArch64::X29,
};

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

pub struct FrameTable {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Each function's first address and the offset of its entry, in order of address.
    functions: Vec<(u32, u32)>,
}

impl FrameTable {
    pub fn new(address: u64, bytes: Vec<u8>) -> Self {
        let mut table = Self {
            bytes,
            bases: BaseAddresses::default().set_eh_frame(address),
            functions: Vec::new(),
        };
        let section = table.section();
        let mut entries = section.entries(&table.bases);
        let mut functions = Vec::new();
        // Long runs of functions share one common information entry (CIE), and parsing it is most
        // of the work, so the last one is kept.
        let mut last_common: Option<CommonInformationEntry<_>> = None;
        let mut common = |section: &_, bases: &_, offset: EhFrameOffset| {
            let known = last_common.take().filter(|it| it.offset() == offset.0);
            let found = known.map_or_else(|| Section::cie_from_offset(section, bases, offset), Ok);
            Ok(last_common.insert(found?).clone())
        };
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(&mut common)
                && function.entry_len() <= MAX_ENTRY_BYTES
                && function.cie().entry_len() <= MAX_ENTRY_BYTES
                && let Ok(start) = u32::try_from(function.initial_address())
            {
                functions.push((start, function.offset() as u32));
            }
        }
        functions.sort_unstable();
        functions.shrink_to_fit();
        table.functions = functions;
        table
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.functions)
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    fn section(&self) -> Section<'_> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(8);
        if NATIVE.processor == Processor::Aarch64 {
            section.set_vendor(Vendor::AArch64);
        }
        section
    }

    /// Gives the rule of each row that overlaps `addresses`.
    pub fn each_rule(&self, addresses: Range<u64>, mut visit: impl FnMut(Range<u64>, Rule)) {
        let section = self.section();
        let mut context = UnwindContext::new();
        let after =
            self.functions.partition_point(|(start, _)| u64::from(*start) <= addresses.start);
        let functions = self.functions[after.saturating_sub(1)..].iter();
        for (_, offset) in functions.take_while(|(start, _)| u64::from(*start) < addresses.end) {
            let offset = EhFrameOffset(*offset as usize);
            let Ok(function) =
                section.fde_from_offset(&self.bases, offset, Section::cie_from_offset)
            else {
                continue;
            };
            let Ok(mut rows) = function.rows(&section, &self.bases, &mut context) else { continue };
            while let Ok(Some(row)) = rows.next_row()
                && row.start_address() < addresses.end
            {
                // While the kernel returns from a signal, the pc is past the trampoline's end.
                let end = row.end_address().saturating_add(function.is_signal_trampoline().into());
                let overlap = row.start_address().max(addresses.start)..end.min(addresses.end);
                if overlap.is_empty() {
                    continue;
                }
                if function.is_signal_trampoline() {
                    visit(overlap, Rule::of_kind(RuleKind::SIGNAL));
                } else if let Some(rule) =
                    rule_of(&section, row, function.cie().return_address_register())
                {
                    visit(overlap, rule);
                }
            }
        }
    }
}

fn rule_of(
    section: &Section<'_>,
    row: &UnwindTableRow<usize>,
    return_address: gimli::Register,
) -> Option<Rule> {
    let saved = |rule: RegisterRule<usize>| match rule {
        RegisterRule::Offset(offset) => {
            Some(Place::stored(Place::CALLER_SP, offset.try_into().ok()?))
        }
        RegisterRule::Register(other) => Some(Place::value(register(other)?, 0)),
        RegisterRule::Expression(address) => {
            let address = expression(section, address).filter(|address| address.load == 0)?;
            Some(Place::stored(address.base, address.offset))
        }
        _ => None,
    };
    let pc = match (row.register(return_address), NATIVE.link_register) {
        (None | Some(RegisterRule::SameValue), Some(_)) => {
            Place::value(register(return_address)?, 0)
        }
        (None | Some(RegisterRule::Undefined), _) => return Some(Rule::of_kind(RuleKind::ROOT)),
        (Some(rule), _) => saved(rule)?,
    };
    let fp = row.register(FRAME_POINTER).and_then(saved).unwrap_or(Place::SAME_FP);
    let sp = match row.cfa() {
        CfaRule::RegisterAndOffset { register: base, offset } => {
            Place::value(register(*base)?, (*offset).try_into().ok()?)
        }
        CfaRule::Expression(code) if is_plt(section, *code) => {
            return Some(Rule { kind: RuleKind::PLT, ..NATIVE.frameless });
        }
        CfaRule::Expression(code) => expression(section, *code)?,
    };
    Some(Rule::places(sp, pc, fp))
}

/// Returns whether this is the expression for the frame of a PLT entry on x86-64, which is the only
/// one that depends on the pc.
fn is_plt(section: &Section<'_>, code: UnwindExpression<usize>) -> bool {
    NATIVE.processor == Processor::X86_64
        && operations(section, code)
            .any(|it| matches!(it, Operation::RegisterOffset { register: gimli::X86_64::RA, .. }))
}

/// Translates the two forms of expression that code which realigns the stack uses: `register + a`,
/// and `[register + a] + b`.
fn expression(section: &Section<'_>, code: UnwindExpression<usize>) -> Option<Place> {
    let mut operations = operations(section, code);
    let Operation::RegisterOffset { register: base, offset, .. } = operations.next()? else {
        return None;
    };
    let mut place = Place::value(register(base)?, offset.try_into().ok()?);
    for operation in operations {
        match operation {
            Operation::Deref { size: 8, .. } if place.load == 0 => place.load = 1,
            Operation::PlusConstant { value } if place.load == 1 && place.addend == 0 => {
                place.addend = value.try_into().ok()?;
            }
            _ => return None,
        }
    }
    Some(place)
}

fn operations<'a>(
    section: &Section<'a>,
    code: UnwindExpression<usize>,
) -> impl Iterator<Item = Operation<EndianSlice<'a, LittleEndian>>> + use<'a> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = code.get(section).ok().map(|code| code.operations(encoding));
    std::iter::from_fn(move || operations.as_mut()?.next().ok()?)
}

fn register(gimli::Register(dwarf): gimli::Register) -> Option<u8> {
    use x86_64::{RAX, RBX, RCX, RDI, RDX, RSI};
    match NATIVE.processor {
        Processor::X86_64 => [RAX, RDX, RCX, RBX, RSI, RDI, FP, SP, 8, 9, 10, 11, 12, 13, 14, 15]
            .get(usize::from(dwarf))
            .copied(),
        Processor::Aarch64 => (dwarf < 32).then(|| aarch64::number(dwarf as u8)),
    }
}
