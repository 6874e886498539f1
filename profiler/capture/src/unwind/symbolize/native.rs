//! Names native and kernel frames, with one pass over each symbol table for any number of stacks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_model::frames::{Kind, Location, Module};

use super::StackNamer;
use crate::unwind::native::{KernelSymbols, Library};

/// The serial number of a library and an address in it. With no library, the address is in the
/// kernel.
pub(super) type NativeAddress = (Option<u32>, u64);

/// The addresses that need names, by the serial number of their library.
type Wanted<'a> = BTreeMap<u32, (&'a Library, BTreeSet<u64>)>;

pub struct NativeNames(pub(super) HashMap<NativeAddress, Location>);

/// The kernel's symbols are read again after this time, since modules can be loaded and unloaded.
const KERNEL_SYMBOLS_LIFE: Duration = Duration::from_mins(5);

/// The kernel's symbols, read when they are first needed.
#[derive(Default)]
pub struct KernelNames(Option<(KernelSymbols, Instant)>);

impl KernelNames {
    fn name(&mut self, address: u64) -> &str {
        self.0.take_if(|(_, read)| read.elapsed() > KERNEL_SYMBOLS_LIFE);
        let (symbols, _) = self.0.get_or_insert_with(|| (KernelSymbols::read(), Instant::now()));
        symbols.name(address).unwrap_or("[kernel]")
    }
}

impl NativeNames {
    pub fn read<'a>(
        namers: impl IntoIterator<Item = &'a StackNamer>,
        kernel: &mut KernelNames,
    ) -> Self {
        let (mut names, mut by_table) = (HashMap::new(), BTreeMap::<_, Wanted<'_>>::new());
        for (library, address) in namers.into_iter().flat_map(StackNamer::native_addresses) {
            if let Some(library) = library {
                let wanted = by_table.entry(library.symbols_key()).or_default();
                wanted
                    .entry(library.serial)
                    .or_insert((library, BTreeSet::new()))
                    .1
                    .insert(address);
            } else {
                // The address stays out of the profile: it would give away where the kernel is.
                let location = || Location::named(kernel.name(address), Kind::Kernel);
                names.entry((None, address)).or_insert_with(location);
            }
        }
        by_table.values().for_each(|wanted| name_in_one_table(wanted, &mut names));
        Self(names)
    }
}

/// Names the addresses in libraries that have the same symbols. Any of their files will do, so one
/// on a stalled file system costs no names.
fn name_in_one_table(wanted: &Wanted<'_>, names: &mut HashMap<NativeAddress, Location>) {
    let all = Vec::from_iter(BTreeSet::from_iter(wanted.values().flat_map(|it| &it.1).copied()));
    let found = wanted.values().find_map(|(library, _)| library.names(&all)).unwrap_or_default();
    for (serial, (library, addresses)) in wanted {
        let module = Arc::new(Module {
            path: library.path.display().to_string(),
            build_id: hex::encode(library.build_id()),
        });
        let file_name = library.path.file_name().unwrap_or_default().display();
        for address in addresses {
            let name = found.get(all.partition_point(|it| it < address)).cloned().flatten();
            let name = name.unwrap_or_else(|| format!("{file_name}+{address:#x}"));
            let native = Some((module.clone(), *address));
            names.insert(
                (Some(*serial), *address),
                Location { native, ..Location::named(name, Kind::Native) },
            );
        }
    }
}
