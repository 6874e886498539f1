//! Charges each stack to the last method of the application on it.

use foldhash::HashMap;
use jprof_model::{
    application::{Application, Basis},
    frames::Location,
    libraries::origin::{DEFAULT_PACKAGE, Origin},
    text::short_name,
};

use crate::profile::{Profile, Sum};

/// The sum of the stacks on which each method is the last of the application's. Then the same
/// for libraries' methods, of the stacks that have none of the application's.
pub fn charge(profile: &Profile) -> [HashMap<&str, Sum>; 2] {
    let mut methods = Vec::new();
    for Location { lines, .. } in &profile.locations {
        let names = lines.iter().filter(|it| it.kind.is_java()).map(|it| &*it.function.name);
        let origins = Vec::from_iter(names.map(|name| (name, profile.application.origin(name))));
        methods.push(
            [Origin::Application, Origin::Library]
                .map(|wanted| origins.iter().find(|it| it.1 == wanted).map(|it| it.0)),
        );
    }
    let mut charges: [HashMap<&str, Sum>; 2] = Default::default();
    for stack in &profile.stacks {
        let last = |side: usize| {
            Some((side, stack.locations.iter().find_map(|it| methods[*it as usize][side])?))
        };
        if let Some((side, method)) = last(0).or_else(|| last(1)) {
            *charges[side].entry(method).or_default() += stack.sum;
        }
    }
    charges
}

/// Says which packages jprof has taken for the application, unless the user has named them.
pub fn describe_application(application: &Application) -> String {
    if application.is_empty() || application.basis() == Basis::Given {
        return String::new();
    }
    let spell = |package| match package {
        DEFAULT_PACKAGE => "the default package".into(),
        _ => short_name(package),
    };
    let packages = Vec::from_iter(application.packages().map(spell)).join(", ");
    format!("\nThe application is taken to be {packages}; --app names other packages.\n")
}
