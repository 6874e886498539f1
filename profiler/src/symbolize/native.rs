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

/// An address in the library with this id, or with none, in the kernel.
pub(super) type NativeAddress = (Option<u32>, u64);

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
        let mut wanted: BTreeMap<Option<u32>, (Option<&Library>, BTreeSet<u64>)> = BTreeMap::new();
        for (library, address) in builders.into_iter().flat_map(ProfileBuilder::native_addresses) {
            wanted
                .entry(library.map(|it| it.id))
                .or_insert((library, BTreeSet::new()))
                .1
                .insert(address);
        }
        let mut names = HashMap::new();
        for (id, (library, addresses)) in wanted {
            let addresses = Vec::from_iter(addresses);
            let locations = match library {
                Some(library) => native_locations(library, &addresses),
                None => kernel_locations(kernel.get_or_init(KernelSymbols::read), &addresses),
            };
            names.extend(addresses.into_iter().map(|address| (id, address)).zip(locations));
        }
        Self(names)
    }
}

fn native_locations(library: &Library, addresses: &[u64]) -> Vec<Location> {
    let module = Arc::new(Module {
        path: library.path.display().to_string(),
        build_id: hex::encode(library.build_id()),
    });
    let file_name = library.path.file_name().unwrap_or_default().display();
    let location = |(name, address): (Option<String>, &u64)| Location {
        native: Some((module.clone(), *address)),
        ..Location::named(name.unwrap_or_else(|| format!("{file_name}+{address:#x}")), Kind::Native)
    };
    library.names(addresses).into_iter().zip(addresses).map(location).collect()
}

/// The addresses stay out of the profile: they would give away where the kernel is loaded.
fn kernel_locations(kernel: &KernelSymbols, addresses: &[u64]) -> Vec<Location> {
    let name = |address: &u64| kernel.name(*address).unwrap_or("[kernel]");
    addresses.iter().map(|address| Location::named(name(address), Kind::Kernel)).collect()
}
