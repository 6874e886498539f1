//! Numbers the frames, stacks, threads and labels that a page's rows refer to.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexSet;
use jprof_model::{
    application::Application,
    attributes::Attributes,
    frames::{FRAMES_LEFT_OUT, Kind, Location, Thread, intern, names, replaces_stack},
    request::ContextValues,
    state::State,
    text::printable,
    wait_facts,
};

use super::{
    data::{Data, Label, THREAD_KIND, ThreadData},
    tree::Tree,
};

/// Past this many threads, a new thread is named after its pool. Past twice as many, it counts
/// under [`OTHER_THREADS`].
const MAX_THREADS: usize = 5000;
const OTHER_THREADS: &str = "[other threads]";
/// Limits the distinct routes, and the distinct values of each key of the logging context. A key
/// such as a request id has no end of values.
const MAX_VALUES: usize = 200;
const MAX_LABELS: usize = 50_000;
/// Past this many labels with attributes, a new one keeps only [`FILTERED_KEYS`], and past twice as
/// many it keeps none.
const MAX_LABELS_WITH_ATTRIBUTES: usize = 10_000;
const FILTERED_KEYS: [&str; 2] = [wait_facts::PEER, wait_facts::FILE];
const OTHER_VALUES: &str = "[others]";

type Set<T> = IndexSet<T, RandomState>;

#[derive(Default)]
pub struct Tables {
    names: Set<String>,
    files: Set<String>,
    frames: Set<(u32, u32, u32, &'static str)>,
    pub tree: Tree,
    has_abridged: bool,
    threads: Set<ThreadData>,
    labels: Set<Label>,
    labels_with_attributes: usize,
    /// The values that each key of the logging context has had. The routes are under the empty key.
    values: HashMap<String, HashSet<String>>,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub number: u32,
    pub is_abridged: bool,
}

impl Tables {
    fn frame(&mut self, name: &str, file: &str, line: u32, kind: &'static str) -> u32 {
        let [name, file] = [(&mut self.names, name), (&mut self.files, file)].map(|(all, text)| {
            let text = printable(text);
            all.get_index_of(&*text).unwrap_or_else(|| all.insert_full(text.into()).0) as u32
        });
        intern(&mut self.frames, &(name, file, line, kind))
    }

    /// Returns the frames of each location, the outermost first.
    pub fn frames(&mut self, locations: &[Location]) -> Vec<Vec<(u32, Kind)>> {
        let frames = |Location { lines, native }: &Location| {
            let library = native.as_ref().map(|(module, _)| &*module.path);
            let frames = lines.iter().rev().map(|line| {
                let file = library.unwrap_or(&line.function.file);
                (self.frame(&line.function.name, file, line.number, line.kind.name()), line.kind)
            });
            frames.collect()
        };
        locations.iter().map(frames).collect()
    }

    /// Adds a stack to the tree. `locations` are leaf first, and `frames` is what [`Self::frames`]
    /// returned for their table.
    pub fn stack(&mut self, locations: &[u32], frames: &[Vec<(u32, Kind)>], thread: u32) -> Node {
        let lines = locations.iter().rev().flat_map(|it| &frames[*it as usize]);
        let mut path = Vec::from_iter(lines.clone().map(|(frame, _)| *frame));
        let last_java = lines.clone().rev().find(|(_, kind)| kind.is_java()).map(|it| it.0);
        let thread = &self.threads[thread as usize].name;
        // The JVM's own threads can be told apart only by their names, so a stack without Java gets
        // a frame that names its thread.
        let name_of = |frame: &u32| &self.names[self.frames[*frame as usize].0 as usize];
        if last_java.is_none()
            && !thread.is_empty()
            && !path.iter().any(|it| replaces_stack(name_of(it)))
        {
            let is_under_marker = lines.clone().next().is_some_and(|it| it.1 == Kind::Marker);
            let frame = self.frame(&format!("[{thread}]"), "", 0, THREAD_KIND);
            path.insert(is_under_marker.into(), frame);
        }
        match self.tree.add(&path) {
            Ok(number) => Node { number, is_abridged: false },
            Err(known) => {
                self.has_abridged = true;
                // Self time goes to the last Java frame or to the leaf, so those two are kept.
                let mut end = vec![self.frame(FRAMES_LEFT_OUT, "", 0, Kind::Marker.name())];
                end.extend(last_java.iter().chain(path.last()));
                end.dedup();
                Node { number: self.tree.add_abridged(known, &end), is_abridged: true }
            }
        }
    }

    pub fn thread(&mut self, thread: &Thread) -> u32 {
        let name = printable(&thread.name).into_owned();
        let mut data = ThreadData { pool: names::pool(&name), name, process: thread.process.0 };
        if self.threads.len() >= MAX_THREADS && !self.threads.contains(&data) {
            data.name.clone_from(&data.pool);
        }
        if self.threads.len() >= 2 * MAX_THREADS && !self.threads.contains(&data) {
            data =
                ThreadData { name: OTHER_THREADS.into(), pool: OTHER_THREADS.into(), process: 0 };
        }
        intern(&mut self.threads, &data)
    }

    /// Returns the number of a label. Number zero is the empty label, for samples that have none.
    pub fn label(&mut self, route: &str, context: &ContextValues) -> u32 {
        self.labels.insert(Label::default());
        let mut label = printable_label(route, context);
        let context = label.context.iter_mut().map(|(key, value)| (&**key, value));
        for (key, value) in context.chain([("", &mut label.route)]) {
            let known = self.values.entry(key.into()).or_default();
            if known.len() < MAX_VALUES {
                known.insert(value.clone());
            } else if !value.is_empty() && !known.contains(value) {
                *value = OTHER_VALUES.into();
            }
        }
        if self.labels.len() >= MAX_LABELS && !self.labels.contains(&label) {
            label.context.clear();
        }
        intern(&mut self.labels, &label)
    }

    /// Returns the number of the label that adds `attributes` to the label with this `number`. If
    /// there is no room for another, returns `number`.
    pub fn add_attributes(&mut self, number: u32, attributes: &Attributes) -> u32 {
        self.labels.insert(Label::default());
        let attributes = attributes.iter().map(|(key, value)| (key.into(), value.into())).collect();
        let mut label = Label { attributes, ..self.labels[number as usize].clone() };
        if self.labels_with_attributes >= MAX_LABELS_WITH_ATTRIBUTES
            && !self.labels.contains(&label)
        {
            label.attributes.retain(|(key, _)| FILTERED_KEYS.contains(&&**key));
        }
        if !self.labels.contains(&label) {
            if self.labels_with_attributes == 2 * MAX_LABELS_WITH_ATTRIBUTES {
                return number;
            }
            self.labels_with_attributes += 1;
        }
        intern(&mut self.labels, &label)
    }

    /// Returns the page's data with its tables filled in, and the number that each node has there.
    pub fn finish(mut self, application: &Application) -> (Data, Vec<u32>) {
        self.labels.insert(Label::default());
        let notes = [
            self.values.values().any(|known| known.len() >= MAX_VALUES).then(|| {
                format!("Past the first {MAX_VALUES} routes, or values of one key, the menus have {OTHER_VALUES}.")
            }),
            self.has_abridged.then(|| {
                format!("The room for stacks was full, so later ones have {FRAMES_LEFT_OUT}. A page of a shorter range has them whole.")
            }),
            (self.threads.len() > MAX_THREADS).then(|| {
                format!("Threads past the first {MAX_THREADS} are known by their pools alone.")
            }),
            (self.labels_with_attributes >= MAX_LABELS_WITH_ATTRIBUTES).then(|| {
                format!("Past {MAX_LABELS_WITH_ATTRIBUTES} combinations, samples lose all attributes but their peer and their file.")
            }),
            (self.labels_with_attributes == 2 * MAX_LABELS_WITH_ATTRIBUTES).then(|| {
                "Later ones lose those too, so a filter by peer or file misses some samples.".into()
            }),
            (self.labels.len() >= MAX_LABELS).then(|| {
                format!("Past {MAX_LABELS} combinations, samples keep their route and lose their logging context.")
            }),
        ];
        let (tree, places) = self.tree.finish();
        let is_java = |kind: &str| Kind::ALL.iter().any(|it| it.is_java() && it.name() == kind);
        let java_names = self.frames.iter().filter(|it| is_java(it.3)).map(|it| it.0);
        let mut application_names = Vec::from_iter(BTreeSet::from_iter(java_names));
        application_names.retain(|name| application.owns(&self.names[*name as usize]));
        let frames = self.frames.into_iter();
        let data = Data {
            notes: notes.into_iter().flatten().collect(),
            states: State::ALL.map(|it| (it.name().into(), it.help().into())).into(),
            names: self.names.into_iter().collect(),
            application_names,
            files: self.files.into_iter().collect(),
            frames: frames
                .map(|(name, file, line, kind)| (name, file, line, kind.into()))
                .collect(),
            tree,
            threads: self.threads.into_iter().collect(),
            labels: self.labels.into_iter().collect(),
            ..Data::default()
        };
        (data, places)
    }
}

/// Returns a label whose texts are safe to print.
pub fn printable_label(route: &str, context: &ContextValues) -> Label {
    let pairs = context.iter().map(|(key, value)| (printable(key).into(), printable(value).into()));
    Label { route: printable(route).into(), context: pairs.collect(), attributes: Vec::new() }
}
