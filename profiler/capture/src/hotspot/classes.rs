//! Finds loaded classes by name, whatever their loader. Each class lists its subclasses, newest first.

use std::iter::successors;

use super::objects::Objects;

const MAX_SUBCLASSES: usize = 200_000;
/// No class that is looked for has a longer name.
const MAX_NAME_BYTES: u16 = 160;
const MAX_FOUND: usize = 256;

/// Watches for new classes that extend `Object` directly, and keeps the wanted ones.
#[derive(Default)]
pub struct ClassWatch {
    newest: u64,
    /// The name and the `Klass*` of each wanted class, oldest first.
    found: Vec<(String, u64)>,
    /// The newest direct subclass of each found class that is not the JDK's.
    newest_subclasses: Vec<Option<u64>>,
}

impl ClassWatch {
    /// Looks at the classes that were loaded since the last call. Returns whether a wanted class has
    /// been loaded or unloaded, or a library's wanted class has got a direct subclass. If there is no
    /// new class, this takes one read, and one for each wanted class of a library.
    pub fn catch_up(&mut self, objects: &Objects<'_>, is_wanted: impl Fn(&str) -> bool) -> bool {
        let has_changed = self.find_new(objects, is_wanted);
        // The JDK's classes, such as `Enum` and `Thread`, get new subclasses all the time.
        let is_jdk = |name: &str| name.starts_with("java/") || name.starts_with("jdk/");
        let of_libraries = self.found.iter().filter(|(name, _)| !is_jdk(name));
        let newest = Vec::from_iter(of_libraries.map(|it| subclasses(objects, it.1).next()));
        let before = std::mem::replace(&mut self.newest_subclasses, newest);
        has_changed || before != self.newest_subclasses
    }

    fn find_new(&mut self, objects: &Objects<'_>, is_wanted: impl Fn(&str) -> bool) -> bool {
        let new = subclasses(objects, objects.jvm.object_class).take_while(|it| *it != self.newest);
        let named = Vec::from_iter(
            new.map(|class| (objects.short_name(class).filter(|it| is_wanted(it)), class)),
        );
        let Some((_, newest)) = named.first() else { return false };
        self.newest = *newest;
        let before = self.found.clone();
        // Another class can have taken the address of an unloaded one.
        self.found.retain(|(name, class)| objects.short_name(*class).as_ref() == Some(name));
        for (name, class) in named.into_iter().rev() {
            let entry = name.map(|name| (name, class));
            let has_room = self.found.len() < MAX_FOUND;
            self.found.extend(entry.filter(|it| has_room && !self.found.contains(it)));
        }
        self.found != before
    }

    /// Returns each loader's class of this name, newest first.
    pub fn all(&self, name: &str) -> Vec<u64> {
        self.found.iter().rev().filter(|it| it.0 == name).map(|it| it.1).collect()
    }

    /// Returns the classes whose names begin with `prefix`, newest first.
    pub fn starting_with(&self, prefix: &str) -> Vec<u64> {
        self.found.iter().rev().filter(|it| it.0.starts_with(prefix)).map(|it| it.1).collect()
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.all(name).first().copied()
    }
}

fn subclasses<'a>(objects: &'a Objects<'_>, class: u64) -> impl Iterator<Item = u64> + 'a {
    let link = |class: u64, field| objects.member(class, field).filter(|it| *it != 0);
    successors(link(class, "Klass::_subklass"), move |it| link(*it, "Klass::_next_sibling"))
        .take(MAX_SUBCLASSES)
}

impl Objects<'_> {
    fn short_name(&self, class: u64) -> Option<String> {
        self.jvm.methods.short_class_name(&self.memory, class, MAX_NAME_BYTES)
    }

    /// Returns the classes of this name that extend `class` directly, newest first.
    pub fn subclasses_named(&self, class: u64, name: &str) -> Vec<u64> {
        subclasses(self, class).filter(|it| self.short_name(*it).as_deref() == Some(name)).collect()
    }
}
