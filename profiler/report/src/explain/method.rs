//! What the name of one Java method says about its thread. Working that out takes a search for a
//! hundred fragments, and deep stacks have the same methods again and again, so it is kept.

use std::{hash::BuildHasher, mem::replace, sync::Arc};

use foldhash::{HashMap, fast::FixedState};
use jprof_model::{
    application::Application,
    libraries::{
        calls::is_filter,
        generated::written_method,
        idle::{has_any, is_awaiting_work},
        jdk,
        origin::{Origin, origin},
        pools, role,
    },
    samples::Batch,
};

/// A cache with more methods than this is emptied.
const MAX_METHODS: usize = 200_000;

pub(super) struct Method {
    pub name: Box<str>,
    pub hash: u64,
    /// The method that it stands for in the source, if any.
    pub written: Option<Box<str>>,
    /// Whose code it is, by the recording's application and by the table of libraries alone.
    pub origin: Origin,
    pub listed_origin: Origin,
    pub is_filter: bool,
    pub concerns_pool: bool,
    /// Whether a thread can wait for work in it.
    pub may_await_work: bool,
    pub awaits_socket: bool,
    pub awaits_reply: bool,
    pub is_serving: bool,
    pub is_event_loop: bool,
    pub is_scheduled: bool,
    pub is_consumer: bool,
    pub runs_task: bool,
    pub enters_virtual_thread: bool,
    /// The rest count only in the runtime's frames at the leaf end of a stack.
    pub sleeps: bool,
    pub awaits_result: bool,
    pub uses_socket: bool,
    pub uses_file: bool,
    pub listens: bool,
    pub asks_for_pause: bool,
}

impl Method {
    pub fn new(name: &str, application: &Application) -> Self {
        let alone = &[name];
        Self {
            name: name.into(),
            hash: FixedState::default().hash_one(name),
            written: written_method(name).map(Box::from),
            origin: application.origin(name),
            listed_origin: origin(name),
            is_filter: is_filter(name),
            concerns_pool: pools::is_concerned(name),
            may_await_work: is_awaiting_work(alone),
            awaits_socket: role::awaits_socket(alone),
            awaits_reply: role::awaits_reply(alone),
            is_serving: role::is_serving(alone),
            is_event_loop: role::is_event_loop(alone),
            is_scheduled: role::is_scheduled(alone),
            is_consumer: role::is_consumer(alone),
            runs_task: role::is_in_task(alone),
            enters_virtual_thread: name.starts_with(jdk::VIRTUAL_THREAD_ENTRY),
            sleeps: has_any(alone, &[jdk::SLEEP]),
            awaits_result: has_any(alone, &jdk::RESULT_WAITS),
            uses_socket: has_any(alone, &jdk::SOCKETS),
            uses_file: has_any(alone, &jdk::FILES),
            listens: has_any(alone, &jdk::LISTENING),
            asks_for_pause: has_any(alone, &jdk::PAUSE_REQUESTS),
        }
    }

    pub fn is_own(&self) -> bool {
        self.origin == Origin::Application
    }
}

type ByName = HashMap<Box<str>, Arc<Method>>;

#[derive(Default)]
pub struct Methods {
    application: Application,
    by_name: ByName,
    /// The methods of other applications. The agent's batches are of many services in turn.
    others: Vec<(Application, ByName)>,
    /// The Java methods of each of the present batch's locations that has been asked for.
    by_location: Vec<Option<Box<[Arc<Method>]>>>,
}

impl Methods {
    pub fn begin_batch(&mut self, batch: &Batch) {
        if self.application != batch.application {
            let known = self.others.iter().position(|(it, _)| *it == batch.application);
            let (application, by_name) = known
                .map(|it| self.others.swap_remove(it))
                .unwrap_or_else(|| (batch.application.clone(), ByName::default()));
            let last =
                (replace(&mut self.application, application), replace(&mut self.by_name, by_name));
            self.others.extend(Some(last).filter(|(_, it)| !it.is_empty()));
        }
        if self.by_name.len() + self.others.iter().map(|it| it.1.len()).sum::<usize>() > MAX_METHODS
        {
            *self = Self { application: batch.application.clone(), ..Self::default() };
        }
        self.by_location = vec![None; batch.table.locations.len()];
    }

    /// Returns the Java methods of one of the present batch's stacks, leaf first.
    pub(super) fn of_stack(&mut self, batch: &Batch, stack: u32) -> Vec<&Method> {
        let locations = batch.table.stacks[stack as usize].iter().map(|it| *it as usize);
        for index in locations.clone() {
            if self.by_location[index].is_none() {
                let lines =
                    batch.table.locations[index].lines.iter().filter(|it| it.kind.is_java());
                self.by_location[index] =
                    Some(lines.map(|it| self.named(&it.function.name)).collect());
            }
        }
        locations.filter_map(|it| self.by_location[it].as_ref()).flatten().map(|it| &**it).collect()
    }

    fn named(&mut self, name: &str) -> Arc<Method> {
        if let Some(known) = self.by_name.get(name) {
            return known.clone();
        }
        let method = Arc::new(Method::new(name, &self.application));
        self.by_name.insert(name.into(), method.clone());
        method
    }
}
