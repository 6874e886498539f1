//! Works out the application's packages from main classes and from the order of frames in stacks.
//!
//! No list can name every library. But a stack passes from the framework to the application, and
//! only then to the application's libraries. So the application is the first code on a stack that
//! is neither the runtime's nor a known library's. That is certain where the frame is `main`, or
//! where a framework has reached it by reflection or through the servlet API.

use std::collections::BTreeSet;

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;

use crate::{
    application::{Application, Basis},
    frames::{Location, StackTable, intern},
    libraries::{
        calls,
        origin::{self, Origin},
    },
    samples::Batch,
};

const MAX_SERVICES: usize = 1000;
const MAX_OWNERS: usize = 1000;

/// Gives each batch its application. It remembers earlier batches, since a quiet one shows little.
#[derive(Default)]
pub struct Inference {
    /// The packages that `--app` gave. Unless there are none, they replace all that is inferred.
    given: Application,
    /// The evidence is kept apart by the names of a batch's services, since one service's application
    /// can be another's library.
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
        if batch.application.basis() == Basis::Given {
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

/// What a frame tells about where the application begins. Most of the runtime's frames tell
/// nothing, and have no role.
#[derive(Clone, Copy)]
enum Role {
    /// A framework calls the application through this frame.
    Dispatcher,
    /// A servlet filter can be anyone's, and the application comes only after the last.
    Filter,
    /// The frame calls drivers or plug-ins, so no code under it is the application.
    DriverCaller,
    /// The frame is any other one of a known library.
    Framework,
    /// The frame is of no known runtime or library. `owner` is an index in [`Evidence::owners`].
    Unlisted { owner: u32, is_main: bool },
}

/// On how many distinct stacks the code of one owner appears in each way.
#[derive(Clone, Copy, Default)]
struct Counts {
    /// The code is a `main` method, or a framework dispatches to it.
    entered: u64,
    /// The code is the first unlisted code on the stack.
    first: u64,
    /// The code is called by other unlisted code, or under a [`Role::DriverCaller`].
    called: u64,
}

#[derive(Default)]
struct Evidence {
    /// The owners of unlisted code, as [`origin::owner`] gives them.
    owners: IndexSet<String, RandomState>,
    /// The counts of each owner, at the same index.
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

    /// Returns the roles of a location's methods, from the outermost to the innermost.
    fn roles(&mut self, location: &Location) -> Vec<Role> {
        let methods = location.lines.iter().rev().filter(|line| line.kind.is_java());
        methods.filter_map(|line| self.role(&line.function.name)).collect()
    }

    fn role(&mut self, method: &str) -> Option<Role> {
        Some(match origin::origin(method) {
            _ if calls::is_dispatcher(method) => Role::Dispatcher,
            _ if calls::calls_drivers(method) => Role::DriverCaller,
            Origin::Runtime => return None,
            _ if calls::is_filter(method) => Role::Filter,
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

    /// Counts one stack, whose `roles` run from the root to the leaf.
    fn add_stack(&mut self, roles: impl Iterator<Item = Role>) {
        let mut first = None;
        let mut entered = Vec::new();
        let mut called = Vec::new();
        let mut is_dispatched = false;
        let mut is_in_driver = false;
        for role in roles {
            match role {
                Role::Filter => {
                    first = None;
                    called.clear();
                    is_in_driver = false;
                }
                Role::DriverCaller => is_in_driver = true,
                Role::Dispatcher | Role::Framework => {}
                Role::Unlisted { owner, is_main } => {
                    let can_enter = !is_in_driver && called.is_empty();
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

    /// Returns the application that the evidence points to. An unlisted library comes first on the
    /// stacks of its own threads too, but it is called by other code at least as often.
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
