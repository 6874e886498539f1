//! Which packages are the application's own code, as opposed to its libraries' and the JDK's.

use std::collections::BTreeSet;

use crate::libraries::origin::{self, DEFAULT_PACKAGE, Origin};

/// Every [`library_row`] ends with this text.
pub const LIBRARY_ROW_END: &str = ".*, not called by the application]";
const MAX_PACKAGES: usize = 64;
const MAX_PACKAGE_BYTES: usize = 256;

/// How an application's packages are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The packages follow from the order of the frames alone. Any better knowledge replaces them.
    #[default]
    Guessed,
    /// The packages have a main class, or a framework dispatches to them. More can be found later.
    Found,
    /// The user gave the packages with `--app`. Nothing is added to them.
    Given,
}

impl Basis {
    const ALL: [Self; 3] = [Self::Guessed, Self::Found, Self::Given];

    pub fn name(self) -> &'static str {
        match self {
            Self::Guessed => "guessed",
            Self::Found => "found",
            Self::Given => "given",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|basis| basis.name() == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Application {
    /// Each names a package with all its subpackages, or a class. None ends with a dot.
    packages: BTreeSet<String>,
    basis: Basis,
}

impl Application {
    /// Keeps a bounded number of packages, since they can come from a JVM or a file.
    pub fn new<'a>(basis: Basis, packages: impl IntoIterator<Item = &'a str>) -> Self {
        let fits = |package: &&str| (1..=MAX_PACKAGE_BYTES).contains(&package.len());
        let packages = packages.into_iter().filter(fits).take(MAX_PACKAGES);
        let packages = BTreeSet::from_iter(packages.map(String::from));
        if packages.is_empty() { Self::default() } else { Self { packages, basis } }
    }

    /// Returns the application that a main class belongs to. It is empty if the program is a jar, a
    /// source file or a launcher, or if the class is a known framework's, which only starts the
    /// application.
    pub fn of_program(program: &str) -> Self {
        let is_class =
            program.rsplit('.').next().is_some_and(|it| it.starts_with(char::is_uppercase));
        let main = format!("{program}.main");
        let is_own = is_class && origin::origin(&main) == Origin::Application;
        Self::new(Basis::Found, is_own.then(|| origin::owner(&main)).as_deref())
    }

    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().map(String::as_str)
    }

    /// Returns the packages that a file should store. A guess is left out, since a reader can make it
    /// again from the stacks.
    pub fn stored_packages(&self) -> impl Iterator<Item = &str> {
        self.packages().filter(|_| self.basis != Basis::Guessed)
    }

    pub fn basis(&self) -> Basis {
        self.basis
    }

    pub fn is_empty(&self) -> bool {
        self.packages.is_empty()
    }

    /// Adds the packages of another batch or profile. Guessed packages are kept only if both sides
    /// are guesses.
    pub fn merge(&mut self, other: &Self) {
        match [self.basis, other.basis].map(|basis| basis == Basis::Guessed) {
            [true, false] => self.clone_from(other),
            [false, true] => {}
            _ => {
                *self =
                    Self::new(self.basis.min(other.basis), self.packages().chain(other.packages()))
            }
        }
    }

    /// Tells whose code a Java method is. All that is neither the application's nor the runtime's is
    /// a library's, whether jprof knows that library or not.
    pub fn origin(&self, method: &str) -> Origin {
        let own = self.packages().filter(|package| is_within(method, package)).map(str::len).max();
        // The longer prefix decides. With `com.google` as the application, Guava stays a library. With
        // `org.hibernate`, Hibernate becomes the application.
        let is_own = own.is_some_and(|length| length + 1 >= origin::known_prefix(method).len());
        match origin::origin(method) {
            _ if is_own && !origin::is_lambda_class(method) => Origin::Application,
            Origin::Runtime => Origin::Runtime,
            Origin::Library | Origin::Application => Origin::Library,
        }
    }

    pub fn owns(&self, method: &str) -> bool {
        self.origin(method) == Origin::Application
    }
}

/// Returns the title of the summary's row for the work that this method's library does on its own,
/// with no method of the application on the stack.
pub fn library_row(method: &str) -> String {
    let library = match origin::library_of(method) {
        Some(known) => known.trim_end_matches('.').into(),
        None => origin::owner(method),
    };
    format!("[{library}{LIBRARY_ROW_END}")
}

/// Reads the value of `--app`, which may be written as in an import or as a path.
pub fn parse_prefix(text: &str) -> Result<String, &'static str> {
    let prefix = text.trim().replace('/', ".");
    let prefix = prefix.trim_end_matches('*').trim_end_matches('.');
    let is_name = |part: &str| {
        !part.is_empty() && part.chars().all(|it| it.is_alphanumeric() || "_$-".contains(it))
    };
    let is_valid = prefix == DEFAULT_PACKAGE || prefix.split('.').all(is_name);
    (is_valid && prefix.len() <= MAX_PACKAGE_BYTES)
        .then(|| prefix.into())
        .ok_or("give a package or a class, such as com.shop, and no pattern")
}

/// Whether the method is in the package or class. `com.shop` has `com.shop.Cart.load`, and not
/// `com.shopping.Cart.load`.
fn is_within(method: &str, package: &str) -> bool {
    if package == DEFAULT_PACKAGE {
        return method.matches(['.', '/']).count() == 1;
    }
    origin::is_in(method, package) && b"./$".contains(&method.as_bytes()[package.len()])
}
