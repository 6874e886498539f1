//! Names native and kernel frames, with one pass over each symbol table for any number of stacks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_model::frames::{Kind, Location, Module};

use super::StackNamer;
use crate::unwind::native::{KernelSymbols, Library, SymbolsKey};

/// The serial number of a library and an address in it. With no library, the address is in the
/// kernel.
pub(super) type NativeAddress = (Option<u32>, u64);

/// A library, and the addresses in it that need names.
type Wanted<'a> = (&'a Library, BTreeSet<u64>);

pub struct NativeNames(pub(super) HashMap<NativeAddress, Location>);

/// The cache is emptied after this time, since modules and debug files come and go.
const CACHE_LIFE: Duration = Duration::from_mins(5);

/// The functions that have been found in one symbol table, by their first address. Each has its end,
/// and its name if it has one.
#[derive(Default)]
struct Functions(BTreeMap<u64, (u64, Option<String>)>);

impl Functions {
    /// Returns `None` if the address has not been looked up, and `Some(None)` if it has no name.
    fn name(&self, address: u64) -> Option<Option<&str>> {
        let (_, (end, name)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(name.as_deref())
    }

    /// Looks up the addresses that are new. Any of the libraries' files will do, so one on a stalled
    /// file system costs no names.
    fn look_up(&mut self, libraries: &[Wanted<'_>]) {
        let all = libraries.iter().flat_map(|(_, addresses)| addresses).copied();
        let new = Vec::from_iter(BTreeSet::from_iter(all.filter(|it| self.name(*it).is_none())));
        if new.is_empty() {
            return;
        }
        let found = libraries.iter().find_map(|(library, _)| library.functions(&new));
        for (address, function) in new.into_iter().zip(found.unwrap_or_default()) {
            let (range, name) = match function {
                Some(function) => (function.addresses, Some(function.name)),
                None => (address..address.saturating_add(1), None),
            };
            // A function that begins within this one would hide the rest of it.
            let is_hidden = self.0.range(range.start..=address).next().is_some();
            self.0.insert(if is_hidden { address } else { range.start }, (range.end, name));
        }
    }
}

/// Keeps what has been read of symbol tables from one round to the next.
#[derive(Default)]
pub struct SymbolCache {
    began: Option<Instant>,
    kernel: Option<KernelSymbols>,
    tables: HashMap<SymbolsKey, Functions>,
}

impl SymbolCache {
    fn empty_if_old(&mut self) {
        if self.began.is_none_or(|it| it.elapsed() > CACHE_LIFE) {
            *self = Self { began: Some(Instant::now()), ..Self::default() };
        }
    }

    fn kernel_name(&mut self, address: u64) -> &str {
        self.kernel.get_or_insert_with(KernelSymbols::read).name(address).unwrap_or("[kernel]")
    }
}

impl NativeNames {
    pub fn read<'a>(
        namers: impl IntoIterator<Item = &'a StackNamer>,
        cache: &mut SymbolCache,
    ) -> Self {
        cache.empty_if_old();
        let (mut names, mut by_serial) = (Self(HashMap::new()), BTreeMap::<_, Wanted<'_>>::new());
        for (library, address) in namers.into_iter().flat_map(StackNamer::native_addresses) {
            if let Some(library) = library {
                let wanted = by_serial.entry(library.serial).or_insert((library, BTreeSet::new()));
                wanted.1.insert(address);
            } else {
                // The address stays out of the profile: it would give away where the kernel is.
                let location = || Location::named(cache.kernel_name(address), Kind::Kernel);
                names.0.entry((None, address)).or_insert_with(location);
            }
        }
        let mut by_table = HashMap::<_, Vec<_>>::new();
        for wanted in by_serial.into_values() {
            by_table.entry(wanted.0.symbols_key()).or_default().push(wanted);
        }
        for (key, libraries) in by_table {
            let functions = cache.tables.entry(key).or_default();
            functions.look_up(&libraries);
            libraries.iter().for_each(|wanted| names.add(wanted, functions));
        }
        names
    }

    fn add(&mut self, (library, addresses): &Wanted<'_>, functions: &Functions) {
        let module = Arc::new(Module {
            path: library.path.display().to_string(),
            build_id: hex::encode(library.build_id()),
        });
        let file_name = library.path.file_name().unwrap_or_default().display();
        for address in addresses {
            let name = functions.name(*address).flatten().map(String::from);
            let name = name.unwrap_or_else(|| format!("{file_name}+{address:#x}"));
            let native = Some((module.clone(), *address));
            self.0.insert(
                (Some(library.serial), *address),
                Location { native, ..Location::named(name, Kind::Native) },
            );
        }
    }
}
