//! Finds objects that ZGC has moved.
//!
//! ZGC lets a reference point to an object's old address until the program next loads that
//! reference. The reference's colour shows that it may be out of date, and the forwarding table of
//! the old page gives the object's new address.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::ForwardingLayout,
    memory::{Memory, slot},
    opaque,
};

/// A table has an entry for each 2 MiB of the heap.
const GRANULE_SHIFT: u32 = 21;
/// A page's hash table is at most half full, so this many probes nearly always find an entry.
const MAX_PROBES: usize = 12;
/// Nothing can be read at an address with these bits, even where its top byte is ignored.
const UNREADABLE: u64 = u64::MAX << 55;
/// From its lowest bit up, an entry holds a bit for being in use, the object's new offset, and the
/// object's index in the old page.
const INDEX_SHIFT: u32 = 46;
/// With generations, the colour has one bit for each combination of an odd or even count of young
/// collections and of old ones.
const PARITY_SHIFT: u32 = 12;
/// Both of these bits are set in a reference from one old object to another.
const REMEMBERED: u64 = 0x30;

/// Counts the views of the heap that a read has yet to try.
///
/// Without generations, ZGC maps the heap three times, with one view for each colour. The kernel
/// can read a page only through the views in which the JVM has touched it, so a failed read tries
/// the others.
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

    /// Returns the address that matches `address` in the next view, or `None` if all have been
    /// tried.
    #[inline(always)]
    pub fn after(&mut self, layout: &ForwardingLayout, address: u64) -> Option<u64> {
        self.0 = self.0.checked_sub(1)?;
        let (first, view) = (layout.offset_mask.wrapping_add(1), address & !layout.offset_mask);
        Some(address & layout.offset_mask | if view < first << 2 { view << 1 } else { first })
    }
}

/// Reads an object through whichever view has its page. This is needed because a reference can get
/// a new colour before anything has touched its object through that colour's view.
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

/// Returns the address that ZGC has moved an object to, or `None` if nothing says that it has
/// moved. `address` is `reference` without its colour.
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
    // `opaque` keeps this loop from being unrolled. Unrolled for each reference, it would be a
    // fifth of all the code that the kernel must load.
    for probe in 0..opaque(MAX_PROBES) as u64 {
        entry = memory.get(slot(entries, ((u64::from(first) + probe) & last) as i32))?;
        if entry & 1 == 0 {
            return None;
        }
        if entry >> INDEX_SHIFT == index {
            break;
        }
    }
    // If the probes ran out, the object may be anywhere, and its old address may hold another
    // object. So the result is then made unreadable. That is done without a branch, because one
    // more would be too much for Linux 5.10's verifier.
    let if_not_found = (entry >> INDEX_SHIFT ^ index).wrapping_neg() & UNREADABLE;
    Some(if_not_found | base | ((entry & ((1 << INDEX_SHIFT) - 1)) >> 1))
}

/// Thomas Wang's integer hash, which ZGC uses to place its entries.
#[inline(always)]
fn hash(key: u32) -> u32 {
    let key = (!key).wrapping_add(key << 15);
    let key = (key ^ key >> 12).wrapping_mul(5);
    let key = (key ^ key >> 4).wrapping_mul(2057);
    key ^ key >> 16
}
