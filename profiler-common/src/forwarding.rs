//! ZGC leaves a reference to where an object was until the program next loads it. The reference's
//! colour tells that it may be such, and a table of the old page tells where the object is now.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::ForwardingLayout,
    memory::{Memory, slot},
    opaque,
};

/// A table has an entry for each 2 MiB of the heap.
const GRANULE_SHIFT: u32 = 21;
/// A page's entries are at most half full.
const MAX_PROBES: usize = 12;
/// Nothing can be read at an address with these bits, even where its top byte is ignored.
const UNREADABLE: u64 = u64::MAX << 55;
/// An entry has a bit for being in use, then the new offset, then the object's index in the page.
const INDEX_SHIFT: u32 = 46;
/// With generations, the colour has a bit for each pair of parities of their collections.
const PARITY_SHIFT: u32 = 12;
/// Both are set in a reference from one old object to another.
const REMEMBERED: u64 = 0x30;

/// Without generations, each of three colours has its own view of the heap. The kernel can read a
/// page only through the views in which the JVM has touched it, so a failed read tries the others.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct UntriedViews(u16);

impl UntriedViews {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn of(layout: &ForwardingLayout, address: u64) -> Self {
        let first = layout.offset_mask.wrapping_add(1);
        let has_views = layout.bad_colours != 0 && layout.tables[1] == 0;
        Self(if has_views && address.wrapping_sub(first) < first << 2 { 2 } else { 0 })
    }

    /// The same place as `address`, in the next view.
    #[inline(always)]
    pub fn after(&mut self, layout: &ForwardingLayout, address: u64) -> Option<u64> {
        self.0 = self.0.checked_sub(1)?;
        let (first, view) = (layout.offset_mask.wrapping_add(1), address & !layout.offset_mask);
        Some(address & layout.offset_mask | if view < first << 2 { view << 1 } else { first })
    }
}

/// Reads an object through whichever view has its page. A reference gets a new colour before
/// anything has touched its object that way.
pub struct AnyView<'a, M>(pub &'a M, pub &'a ForwardingLayout);

impl<M: Memory> Memory for AnyView<'_, M> {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let Self(memory, layout) = self;
        if memory.read(address, into).is_some() {
            return Some(());
        }
        let mut views = UntriedViews::of(layout, address);
        let second = views.after(layout, address)?;
        if memory.read(second, into).is_some() {
            return Some(());
        }
        memory.read(views.after(layout, second)?, into)
    }
}

/// `address` is `reference` without its colour. `None` if nothing says that the object has moved.
#[inline(always)]
pub fn new_address(
    memory: &impl Memory,
    layout: &ForwardingLayout,
    reference: u64,
    address: u64,
) -> Option<u64> {
    if layout.bad_colours == 0 || address == 0 {
        return None;
    }
    let bad_colours = memory.get::<u64>(layout.bad_colours).filter(|bad| reference & bad != 0)?;
    let offset = address & layout.offset_mask;
    let page_in = |table: u64| memory.get::<u64>(table.wrapping_add(offset >> GRANULE_SHIFT << 3));
    let [young, old] = layout.tables;
    let changes = (reference ^ !bad_colours) >> PARITY_SHIFT & 15;
    let page = if old == 0 || changes == 0b0011 || changes == 0b1100 {
        page_in(young)?
    } else if changes == 0b0101 || changes == 0b1010 || reference & REMEMBERED == REMEMBERED {
        page_in(old)?
    } else {
        page_in(young).filter(|page| *page != 0).or_else(|| page_in(old))?
    };
    let start: u64 = memory.field(Some(page).filter(|page| *page != 0)?, layout.page_start)?;
    let index = offset.wrapping_sub(start) >> (memory.field::<u32>(page, layout.page_shift)? & 63);
    let last = memory.field::<u64>(page, layout.page_length)?.wrapping_sub(1);
    let (entries, first) = (page.wrapping_add(layout.page_bytes.into()), hash(index as u32));
    // Where the heap has views, the object was written through the third.
    let base = if old == 0 { layout.offset_mask.wrapping_add(1) << 2 } else { address - offset };
    let mut entry: u64 = 0;
    // Unrolled at each reference, this would be a fifth of all that the kernel must load.
    for probe in 0..opaque(MAX_PROBES) as u64 {
        entry = memory.get(slot(entries, ((u64::from(first) + probe) & last) as i32))?;
        if entry & 1 == 0 {
            return None;
        }
        if entry >> INDEX_SHIFT == index {
            break;
        }
    }
    // If the probes ran out, it may be anywhere, and its old place may hold another object. One
    // more branch here would be too much for Linux 5.10's verifier.
    let if_not_found = (entry >> INDEX_SHIFT ^ index).wrapping_neg() & UNREADABLE;
    Some(if_not_found | base | ((entry & ((1 << INDEX_SHIFT) - 1)) >> 1))
}

/// Thomas Wang's, as ZGC places its entries by it.
#[inline(always)]
fn hash(key: u32) -> u32 {
    let key = (!key).wrapping_add(key << 15);
    let key = (key ^ key >> 12).wrapping_mul(5);
    let key = (key ^ key >> 4).wrapping_mul(2057);
    key ^ key >> 16
}
