//! Charges each stack to the innermost method of the application on it.

use foldhash::HashMap;
use jprof_model::{
    application::{Application, Basis},
    frames::Location,
    libraries::origin::{DEFAULT_PACKAGE, Origin},
    text::short_name,
};

use crate::profile::{Profile, Sum};

/// The sums of the stacks that are charged to each method.
#[derive(Default)]
pub struct Charges<'a> {
    /// A stack is charged to the innermost of the application's methods on it.
    pub application: HashMap<&'a str, Sum>,
    /// A stack with no method of the application is charged to its innermost method of a library.
    pub libraries: HashMap<&'a str, Sum>,
}

pub fn charge(profile: &Profile) -> Charges<'_> {
    let mut own_methods = Vec::new();
    let mut library_methods = Vec::new();
    for Location { lines, .. } in &profile.locations {
        let names = lines.iter().filter(|it| it.kind.is_java()).map(|it| &*it.function.name);
        let origins = Vec::from_iter(names.map(|name| (name, profile.application.origin(name))));
        let innermost = |wanted: Origin| origins.iter().find(|it| it.1 == wanted).map(|it| it.0);
        own_methods.push(innermost(Origin::Application));
        library_methods.push(innermost(Origin::Library));
    }
    let mut charges = Charges::default();
    for stack in &profile.stacks {
        let locations = || stack.locations.iter().map(|it| *it as usize);
        if let Some(method) = locations().find_map(|it| own_methods[it]) {
            *charges.application.entry(method).or_default() += stack.sum;
        } else if let Some(method) = locations().find_map(|it| library_methods[it]) {
            *charges.libraries.entry(method).or_default() += stack.sum;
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
    format!("\nThe application is taken to be {packages}; use --app to name other packages.\n")
}
