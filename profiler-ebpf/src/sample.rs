//! One sample, from its event to its records in the ring buffer.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated::{bpf_get_current_comm, bpf_get_stack, bpf_probe_read_kernel},
};
use aya_log_ebpf::debug;
use jprof_common::{
    arch,
    context::{self, Recipe},
    heap,
    kernel::LOST_SAMPLES,
    layout::JvmLayout,
    memory::Memory,
    opaque,
    record::{
        EVENT_ALLOCATION, EVENT_RELEASE, EVENT_SWITCH, EVENT_TIMER, FLAG_CARRIER,
        FLAG_CONTEXT_MISSED, FLAG_GUESSED, FLAG_UTF16_NAME, FLAG_VIRTUAL_NAME, Frame, MAX_FRAMES,
        MAX_KERNEL_FRAMES, MAX_STACK_PAGES, MAX_THREAD_NAME_BYTES, Outcome, PAGE_BYTES,
        RECORD_SAMPLE, RECORD_STACK_PAGE, RECORD_START, SampleHeader, StackPage, StartRecord, Tag,
    },
    unwind::GUESS_MARGIN,
    wrap,
};

use crate::{
    loss,
    maps::{RECIPES, RECORDS, count, layout_of, setting},
    native, own_work,
    scratch::{Record, Scratch, is_uprobe},
    target::{UserMemory, java_thread},
    task,
};

/// From the end of a pause, a JVM needs longer than this to wake its threads and reuse memory.
const REUSE_NANOS: u64 = 50_000;
/// A wake-up costs an interrupt, so a CPU sends at most one in this time.
const WAKEUP_INTERVAL_NANOS: u64 = 2_000_000;
/// The JVM's list of deoptimized frames has a header of up to 6 KiB, and 100 bytes for each frame.
const DEOPTIMIZED_PAGES: usize = 4;

pub struct Sample {
    scratch: &'static mut Scratch,
    layout: &'static JvmLayout,
}

impl Sample {
    /// Starts a walk of the current task, unless its process is none of the profiled JVMs.
    #[inline(always)]
    pub fn begin(event: u8, process_id: u32, time: u64) -> Option<Self> {
        let layout = layout_of(process_id)?;
        if task::has_left_jvm(task::current(), layout) {
            return None;
        }
        let source = Scratch::index(event);
        let scratch = Scratch::at(source)?;
        if !scratch.claim(event) {
            count(LOST_SAMPLES);
            return None;
        }
        scratch.process_id = process_id;
        // The end of a system call no longer shows where in the kernel it waited.
        let is_late = event == EVENT_SWITCH && setting!(returns_at_system_call) != 0;
        scratch.omits_kernel = (is_uprobe(event) || event == EVENT_RELEASE || is_late).into();

        let start = &mut scratch.start.start;
        if task::user_registers(&mut scratch.saved_registers, &mut start.registers).is_none() {
            scratch.release();
            return None;
        }
        if event != EVENT_TIMER {
            own_work::begin_walk(time);
        }
        let header = &mut scratch.record.header;
        header.thread = java_thread(layout, task::current());
        start.read_thread(&UserMemory, layout, header.thread);
        native::probed_caller(task::current(), time, &mut start.probed_caller);
        if event == EVENT_ALLOCATION {
            start.move_to_anchor(&UserMemory);
        }
        scratch.window.clear();
        scratch.walk.begin(start);
        scratch.walk.share_checks(&UserMemory, layout);
        scratch.context.clear();

        header.tag =
            Tag { kind: RECORD_SAMPLE, source: source as u16, serial: scratch.walk.serial() };
        (header.event, header.time, header.jvm) = (event, time, layout.id);
        header.flags = u8::from(start.continuation_entry != 0) * FLAG_CARRIER;
        header.thread_id = task::thread_id().unwrap_or(0);
        header.is_held_tick = 0;
        // This stands if the driver runs out of steps.
        header.outcome = Outcome::Truncated as u8;
        Some(Self { scratch, layout })
    }

    /// Looks up the sample that is under way in the scratch entry with this index.
    #[inline(always)]
    pub fn resume(index: u32) -> Option<Self> {
        let scratch = Scratch::at(index)?;
        Some(Self { layout: layout_of(scratch.process_id)?, scratch })
    }

    /// Returns the index of the sample's scratch entry.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.scratch.record.header.tag.source.into()
    }

    #[inline(always)]
    pub fn header(&mut self) -> &mut SampleHeader {
        &mut self.scratch.record.header
    }

    /// Takes the pc at which the timer or a counter fired.
    #[inline(always)]
    pub fn note_interrupted_pc(&mut self, pc: u64) {
        self.scratch.omits_kernel = (pc == self.scratch.start.start.registers.pc).into();
    }

    #[inline(always)]
    pub fn note_own_work(&mut self, is_own_work: bool) {
        self.scratch.is_own_work = is_own_work.into();
    }

    #[inline(always)]
    fn has_recipe(&self) -> bool {
        self.layout.has_recipe != 0
    }

    #[inline(always)]
    pub fn recipe(&self) -> Option<&'static Recipe> {
        // SAFETY: the map is preallocated, so the memory stays valid, and any bytes are a recipe.
        self.has_recipe().then(|| unsafe { RECIPES.get(self.layout.id) })?
    }

    /// Prepares to read the thread's context. Returns `None` if there is none to look for.
    #[inline(always)]
    pub fn begin_context(&mut self) -> Option<()> {
        self.recipe()?;
        let is_beside_collections = self.is_beside_collections();
        let Scratch { context, collection_stage, start, record, .. } = &mut *self.scratch;
        if is_beside_collections {
            *collection_stage = context::collection_stage(&UserMemory, self.layout);
            if context::is_compacting(&UserMemory, self.layout) {
                context.give_up();
                return None;
            }
        }
        let (thread, is_carrier) = (record.header.thread, start.start.continuation_entry != 0);
        context.begin(heap::running_thread_object(&UserMemory, self.layout, thread, is_carrier)?);
        Some(())
    }

    /// Returns whether the reading is over.
    #[inline(always)]
    pub fn context_step(&mut self, recipe: &Recipe) -> bool {
        self.scratch.context.step(&UserMemory, self.layout, recipe)
    }

    /// Whether the context may have been read from memory that a collector had handed out again.
    /// That takes a sample which was held up, as by a hypervisor.
    #[inline(always)]
    fn is_context_overtaken(&self) -> bool {
        self.has_recipe()
            && self.is_beside_collections()
            && task::now().wrapping_sub(self.scratch.record.header.time) > REUSE_NANOS
            && context::collection_stage(&UserMemory, self.layout) != self.scratch.collection_stage
    }

    /// Only a thread that has left Java code can run during a pause.
    #[inline(always)]
    fn is_beside_collections(&self) -> bool {
        self.scratch.start.start.anchor.sp != 0
    }

    #[inline(always)]
    pub fn fast_forward(&mut self) {
        let Scratch { walk, window, record, .. } = &mut *self.scratch;
        walk.fast_forward(window, self.layout, record.frames());
    }

    /// Returns whether the walk is over.
    #[inline(always)]
    pub fn step(&mut self) -> bool {
        let Scratch { walk, window, record, .. } = &mut *self.scratch;
        let Some(outcome) = walk.step(window, self.layout, record.frames()) else { return false };
        record.header.outcome = outcome as u8;
        true
    }

    #[inline(always)]
    fn log_failure(&self, context: *mut c_void) {
        let (outcome, walk) = (self.scratch.record.header.outcome, &self.scratch.walk);
        if outcome > Outcome::Truncated as u8 {
            debug!(
                context,
                "outcome {} at pc {:x}, depth {}",
                outcome,
                walk.registers().pc,
                walk.depth()
            );
        }
    }

    #[inline(always)]
    pub fn finish(mut self, context: *mut c_void) {
        self.log_failure(context);
        self.describe();
        let backlog = RECORDS.query(BPF_RB_AVAIL_DATA.into());
        if self.scratch.is_own_work != 0 {
            self.replace_stack(Frame::OWN_WORK);
        } else if backlog > u64::from(setting!(ring_size)) / 4 * 3 {
            // The last of the room goes to samples without frames, which keep all else.
            self.replace_stack(Frame::LOST);
        }
        let is_in_doubt = self.is_in_doubt();
        // Stacks must never crowd samples out.
        if is_in_doubt && backlog < u64::from(setting!(ring_size)) / 2 {
            self.send_stack();
        }
        let wakeup = self.wakeup(is_in_doubt || backlog > u64::from(setting!(ring_size)) / 4);
        // The optimiser would make a copy of all that follows for each value.
        if self.send_sample(context, opaque(wakeup as usize) as u32).is_none() {
            count(LOST_SAMPLES);
            loss::add_sample(&self.scratch.record.header);
        }
        let SampleHeader { event, time, .. } = self.scratch.record.header;
        if event != EVENT_TIMER {
            own_work::end_walk(time);
        }
    }

    #[inline(always)]
    fn replace_stack(&mut self, marker: Frame) {
        let Scratch { record, walk, omits_kernel, .. } = &mut *self.scratch;
        (record.frames()[0], walk.guessed_at, *omits_kernel) = (marker, 0, 1);
        (record.header.depth, record.header.outcome) = (1, Outcome::Whole as u8);
        record.header.flags &= !FLAG_GUESSED;
    }

    #[inline(always)]
    fn describe(&mut self) {
        if self.is_context_overtaken() {
            self.scratch.context.give_up();
        }
        let Scratch { walk, start: StartRecord { start, .. }, .. } = &mut *self.scratch;
        // Frames that are half rebuilt hold whatever was on the stack before.
        if start.deoptimized != 0 {
            (walk.guessed_at, walk.rejoin.sp) = (start.registers.sp(), 0);
        }
        let header = &mut self.scratch.record.header;
        header.flags |= u8::from(self.scratch.walk.guessed_at != 0) * FLAG_GUESSED;
        header.flags |= u8::from(self.scratch.context.has_missed()) * FLAG_CONTEXT_MISSED;
        header.depth = self.scratch.walk.depth() as u16;
        // SAFETY: the helper writes no more than the array holds.
        unsafe { bpf_get_current_comm(header.command.as_mut_ptr().cast(), 16) };
    }

    /// Whether userspace should walk this stack again.
    #[inline(always)]
    fn is_in_doubt(&mut self) -> bool {
        let Scratch { record: Record { header, .. }, walk, .. } = &mut *self.scratch;
        if header.outcome <= Outcome::Truncated as u8 {
            return walk.guessed_at != 0;
        }
        if !task::has_memory() {
            (header.outcome, header.depth) = (Outcome::Whole as u8, 0);
            header.flags &= !FLAG_GUESSED;
            return false;
        }
        true
    }

    /// Sends what a second walk needs: the stack up to where it could rejoin this one.
    #[inline(always)]
    fn send_stack(&mut self) {
        let Scratch { record: Record { header, .. }, walk, start, .. } = &mut *self.scratch;
        (start.tag, start.start.exception_pc) = (Tag { kind: RECORD_START, ..header.tag }, 0);
        (start.rejoin, start.thawed) = (walk.rejoin, walk.thawed);
        let end = if header.outcome > Outcome::Truncated as u8 || start.start.deoptimized != 0 {
            start.rejoin.sp = 0;
            start.start.exception_pc =
                UserMemory.field(header.thread, self.layout.thread.exception_pc).unwrap_or(0);
            // The thread pointer is at the top of any stack that the C library made.
            task::thread_pointer().filter(|top| *top > start.start.registers.sp()).unwrap_or(!0)
        } else if walk.rejoin.sp != 0 {
            // An entry frame's wrapper lies in the frame above it.
            walk.rejoin.sp.wrapping_add(GUESS_MARGIN)
        } else {
            walk.registers().sp().max(walk.registers().fp()).wrapping_add(GUESS_MARGIN)
        };
        if RECORDS.output::<StartRecord>(&*start, BPF_RB_NO_WAKEUP.into()).is_err() {
            return;
        }
        let (tag, list) = (Tag { kind: RECORD_STACK_PAGE, ..header.tag }, start.start.deoptimized);
        if list != 0 {
            send_pages::<DEOPTIMIZED_PAGES>(tag, list, !0);
        }
        let sp = start.start.registers.sp();
        send_pages::<MAX_STACK_PAGES>(tag, sp.wrapping_sub(arch::RED_ZONE as u64), end);
    }

    /// Userspace is woken only for what cannot wait, such as code that may be gone before long.
    #[inline(always)]
    fn wakeup(&mut self, is_urgent: bool) -> u32 {
        let scratch = &mut *self.scratch;
        let saw_new_code = scratch.walk.seen_code.take_news();
        let now = scratch.record.header.time;
        if (is_urgent || saw_new_code)
            && now.wrapping_sub(scratch.last_wakeup) > WAKEUP_INTERVAL_NANOS
        {
            scratch.last_wakeup = now;
            return BPF_RB_FORCE_WAKEUP;
        }
        BPF_RB_NO_WAKEUP
    }

    #[inline(always)]
    fn send_sample(&mut self, context: *mut c_void, wakeup: u32) -> Option<()> {
        let record = &mut self.scratch.record;
        let body = bytemuck::bytes_of_mut(&mut record.body);
        let mut length = opaque(record.header.depth.into()).min(MAX_FRAMES) * size_of::<Frame>();

        let kernel = body.get_mut(length..length + MAX_KERNEL_FRAMES * 8)?;
        let written = match self.scratch.omits_kernel {
            // SAFETY: the helper writes no more than the slice holds.
            0 => unsafe {
                bpf_get_stack(context, kernel.as_mut_ptr().cast(), kernel.len() as u32, 0)
            },
            _ => 0,
        };
        let kernel_frames = wrap::<{ MAX_KERNEL_FRAMES + 1 }>(written.max(0) as usize / 8);
        record.header.kernel_frames = kernel_frames as u8;
        length += kernel_frames * 8;

        let name = body.get_mut(length..)?.first_chunk_mut::<MAX_THREAD_NAME_BYTES>()?;
        let thread = record.header.thread;
        let mut text = match self.scratch.start.start.continuation_entry {
            0 => None,
            _ => heap::virtual_thread_name(&UserMemory, self.layout, thread, name),
        };
        match text {
            Some(_) => record.header.flags |= FLAG_VIRTUAL_NAME,
            None => text = heap::thread_name(&UserMemory, &self.layout.heap, thread, name),
        }
        record.header.name_bytes = text.map_or(0, |text| text.bytes as u16);
        record.header.flags |= u8::from(text.is_some_and(|text| text.is_utf16)) * FLAG_UTF16_NAME;
        length += wrap::<{ 2 * MAX_THREAD_NAME_BYTES }>(record.header.name_bytes.into());

        let context = self.scratch.context.output();
        let copy = body.get_mut(length..)?.get_mut(..context.len())?;
        // SAFETY: both slices have this length. BPF has no other copy of a length that varies.
        unsafe {
            bpf_probe_read_kernel(
                copy.as_mut_ptr().cast(),
                context.len() as u32,
                context.as_ptr().cast(),
            )
        };
        length += context.len();

        // SAFETY: the masks above keep the length within the record, which has no padding.
        let bytes = unsafe {
            core::slice::from_raw_parts(
                (&raw const *record).cast::<u8>(),
                size_of::<SampleHeader>() + length,
            )
        };
        RECORDS.output::<[u8]>(bytes, wakeup.into()).ok()
    }
}

#[inline(always)]
fn send_pages<const MOST: usize>(tag: Tag, start: u64, end: u64) {
    let mut address = start & !(PAGE_BYTES as u64 - 1);
    for _ in 0..MOST {
        let Some(mut entry) = RECORDS.reserve::<StackPage>(0) else { return };
        // SAFETY: any bytes are a valid page, and all are written before it is submitted.
        let page = unsafe { entry.assume_init_mut() };
        (page.tag, page.address) = (tag, address);
        // A large native frame can hold pages that were never touched.
        match UserMemory.read(address, &mut page.bytes) {
            Some(()) => entry.submit(BPF_RB_NO_WAKEUP.into()),
            None => entry.discard(BPF_RB_NO_WAKEUP.into()),
        }
        address = opaque(address as usize + PAGE_BYTES) as u64;
        if address >= end {
            return;
        }
    }
}
