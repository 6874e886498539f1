//! Names native and kernel frames, with one pass over each symbol table for any number of profiles.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::ProfileBuilder;
use crate::{
    native::{KernelSymbols, Library},
    profile::{Kind, Location, Module},
};

/// An address in the library with this serial number, or with none, in the kernel.
pub(super) type NativeAddress = (Option<u32>, u64);

/// The addresses that need names, by the serial number of their library.
type Wanted<'a> = BTreeMap<u32, (&'a Library, BTreeSet<u64>)>;

pub struct NativeNames(pub(super) HashMap<NativeAddress, Location>);

impl NativeNames {
    pub fn of(builder: &ProfileBuilder) -> Self {
        Self::read([builder], &OnceCell::new())
    }

    /// Fills `kernel` if it needs it.
    pub fn read<'a>(
        builders: impl IntoIterator<Item = &'a ProfileBuilder>,
        kernel: &OnceCell<KernelSymbols>,
    ) -> Self {
        let (mut names, mut by_table) = (HashMap::new(), BTreeMap::<_, Wanted<'_>>::new());
        for (library, address) in builders.into_iter().flat_map(ProfileBuilder::native_addresses) {
            if let Some(library) = library {
                let wanted = by_table.entry(library.symbols_key()).or_default();
                wanted
                    .entry(library.serial)
                    .or_insert((library, BTreeSet::new()))
                    .1
                    .insert(address);
            } else {
                // The address stays out of the profile: it would give away where the kernel is.
                let name = || kernel.get_or_init(KernelSymbols::read).name(address);
                let location = || Location::named(name().unwrap_or("[kernel]"), Kind::Kernel);
                names.entry((None, address)).or_insert_with(location);
            }
        }
        by_table.values().for_each(|wanted| name_in_one_table(wanted, &mut names));
        Self(names)
    }
}

/// Any of the libraries can speak for all, so one whose file system has stalled costs nothing.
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
