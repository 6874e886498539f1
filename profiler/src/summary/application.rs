//! Charges each stack to the last method of the application on it.

use foldhash::HashMap;

use crate::{
    frames::{
        Kind, Location, StackTable,
        origin::{Origin, origin},
    },
    profile::Profile,
};

/// The frame that says best where a stack is: the application's last, or else a library's, or the JDK's.
pub fn place(table: &StackTable, stack: u32) -> &str {
    let java = table.lines(stack).rev().filter(|line| line.kind.is_java());
    let best = java.max_by_key(|line| origin(&line.function.name));
    let other =
        || table.lines(stack).find(|line| ![Kind::Kernel, Kind::Class].contains(&line.kind));
    best.or_else(other).map_or("", |line| &line.function.name)
}

/// The Java method that the place calls, if any.
pub fn callee(table: &StackTable, stack: u32) -> &str {
    let (place, java) =
        (place(table, stack), table.lines(stack).filter(|line| line.kind.is_java()));
    java.map(|line| &*line.function.name).take_while(|name| *name != place).last().unwrap_or("")
}

/// The weight of the stacks on which each method is the last of the application's. Then the same
/// for libraries' methods, of the stacks that have none of the application's.
pub fn charge(profile: &Profile) -> [HashMap<&str, u64>; 2] {
    let mut methods = Vec::new();
    for Location { lines, .. } in &profile.locations {
        let origins = Vec::from_iter(
            lines
                .iter()
                .filter(|it| it.kind.is_java())
                .map(|it| (&*it.function.name, origin(&it.function.name))),
        );
        methods.push(
            [Origin::Application, Origin::Library]
                .map(|wanted| origins.iter().find(|it| it.1 == wanted).map(|it| it.0)),
        );
    }
    let mut charges: [HashMap<&str, u64>; 2] = Default::default();
    for stack in &profile.stacks {
        let last = |side: usize| {
            Some((side, stack.locations.iter().find_map(|it| methods[*it as usize][side])?))
        };
        if let Some((side, method)) = last(0).or_else(|| last(1)) {
            let weight = charges[side].entry(method).or_default();
            *weight = weight.saturating_add(stack.sum.weight);
        }
    }
    charges
}
