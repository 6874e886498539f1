//! Works out the application's packages from main classes and from the order of frames in stacks.
//!
//! No list can name every library. But a stack passes from the framework to the application, and
//! only then to the application's libraries. So the application is the first code on a stack that
//! is neither the runtime's nor a known library's. That is certain where the frame is `main`, or
//! where a framework has reached it by reflection or through the servlet API.

use std::collections::BTreeSet;

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;

use super::{Application, Basis};
use crate::{
    frames::{Location, StackTable, intern},
    libraries::origin::{self, Origin},
    samples::Batch,
};

const MAX_SERVICES: usize = 1000;
const MAX_OWNERS: usize = 1000;
/// Frameworks call the application's handlers through these.
const DISPATCHERS: [&str; 3] = [
    "java.lang.reflect.Method.invoke",
    "jakarta.servlet.http.HttpServlet.service",
    "javax.servlet.http.HttpServlet.service",
];
/// What these call is a driver or a plug-in, even where the stack has no application above them.
const CLIENTS: [&str; 13] = [
    "ch.qos.logback.",
    "com.fasterxml.",
    "com.sun.proxy.",
    "com.zaxxer.",
    "io.agroal.",
    "java.sql.",
    "jdk.proxy",
    "org.apache.commons.",
    "org.apache.logging.",
    "org.apache.tomcat.jdbc.",
    "org.hibernate.",
    "org.springframework.jdbc.",
    "org.springframework.orm.",
];

/// Gives each batch its application. It remembers earlier batches, since a quiet one shows little.
#[derive(Default)]
pub struct Inference {
    /// From `--app`. Unless it is empty, it replaces all else.
    given: Application,
    /// By the names of a batch's services, as one service's application can be another's library.
    evidence: HashMap<BTreeSet<String>, Evidence>,
}

impl Inference {
    pub fn new(given: Application) -> Self {
        Self { given, ..Self::default() }
    }

    pub fn apply(&mut self, batch: &mut Batch) {
        if !self.given.is_empty() {
            batch.application = self.given.clone();
        }
        if batch.application.basis == Basis::Given {
            return;
        }
        if self.evidence.len() > MAX_SERVICES {
            self.evidence.clear();
        }
        let evidence =
            self.evidence.entry(batch.services.names().map(String::from).collect()).or_default();
        evidence.add(&batch.table);
        for program in batch.programs.values() {
            batch.application.merge(&Application::of_program(program));
        }
        batch.application.merge(&evidence.application());
    }
}

/// What a frame tells. Most of the runtime's frames tell nothing, and have no role.
#[derive(Clone, Copy)]
enum Role {
    Dispatcher,
    /// A servlet filter can be anyone's, and the application comes only after the last.
    Filter,
    Client,
    Framework,
    /// Code that no list has, by the index of its owner.
    Unlisted {
        owner: u32,
        is_main: bool,
    },
}

/// Numbers of distinct stacks, for the code of one owner.
#[derive(Clone, Copy, Default)]
struct Counts {
    /// It is a `main` method, or a framework dispatches to it.
    entered: u64,
    /// It is the first unlisted code on the stack.
    first: u64,
    /// It is called by other unlisted code, or by one of [`CLIENTS`].
    called: u64,
}

#[derive(Default)]
struct Evidence {
    /// As [`origin::owner`] gives them.
    owners: IndexSet<String, RandomState>,
    counts: Vec<Counts>,
}

impl Evidence {
    fn add(&mut self, table: &StackTable) {
        let roles = Vec::from_iter(table.locations.iter().map(|location| self.roles(location)));
        self.counts.resize(self.owners.len(), Counts::default());
        for stack in &table.stacks {
            self.add_stack(stack.iter().rev().flat_map(|it| &roles[*it as usize]).copied());
        }
    }

    /// From the outermost frame.
    fn roles(&mut self, location: &Location) -> Vec<Role> {
        let methods = location.lines.iter().rev().filter(|line| line.kind.is_java());
        methods.filter_map(|line| self.role(&line.function.name)).collect()
    }

    fn role(&mut self, method: &str) -> Option<Role> {
        let is_named = |name: &&str| name.split('.').eq(method.split(['.', '/']));
        Some(match origin::origin(method) {
            _ if DISPATCHERS.iter().any(is_named) => Role::Dispatcher,
            _ if CLIENTS.iter().any(|package| origin::is_in(method, package)) => Role::Client,
            Origin::Runtime => return None,
            _ if method.ends_with(".doFilter") => Role::Filter,
            Origin::Library => Role::Framework,
            Origin::Application => {
                let owner = origin::owner(method);
                if self.owners.len() >= MAX_OWNERS && !self.owners.contains(&owner) {
                    return None;
                }
                let is_main = method.ends_with(".main");
                Role::Unlisted { owner: intern(&mut self.owners, &owner), is_main }
            }
        })
    }

    /// `roles` are from the root.
    fn add_stack(&mut self, roles: impl Iterator<Item = Role>) {
        let (mut first, mut entered, mut called) = (None, Vec::new(), Vec::new());
        let (mut is_dispatched, mut is_in_client) = (false, false);
        for role in roles {
            match role {
                Role::Filter => (first, called, is_in_client) = (None, Vec::new(), false),
                Role::Client => is_in_client = true,
                Role::Dispatcher | Role::Framework => {}
                Role::Unlisted { owner, is_main } => {
                    let can_enter = !is_in_client && called.is_empty();
                    if can_enter && (is_dispatched || (is_main && first.is_none())) {
                        entered.push(owner);
                    }
                    if can_enter && first.is_none() {
                        first = Some(owner);
                    }
                    if first != Some(owner) && !entered.contains(&owner) && !called.contains(&owner)
                    {
                        called.push(owner);
                    }
                }
            }
            is_dispatched = matches!(role, Role::Dispatcher);
        }
        entered.dedup();
        entered.into_iter().for_each(|owner| self.counts[owner as usize].entered += 1);
        first.into_iter().for_each(|owner| self.counts[owner as usize].first += 1);
        called.into_iter().for_each(|owner| self.counts[owner as usize].called += 1);
    }

    /// A library's own threads begin in its code too. It is known by being called more often than that.
    fn application(&self) -> Application {
        let owners = || self.owners.iter().map(String::as_str).zip(&self.counts);
        let is_certain = |owner: &str, counts: &Counts| {
            origin::is_always_application(owner) || counts.entered > counts.called
        };
        let certain = owners().filter(|(owner, counts)| is_certain(owner, counts));
        let likely = owners().filter(|(_, counts)| counts.first > counts.called);
        let mut application = Application::new(Basis::Guessed, likely.map(|(owner, _)| owner));
        application.merge(&Application::new(Basis::Found, certain.map(|(owner, _)| owner)));
        application
    }
}
