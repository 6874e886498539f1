//! A test that no import runs backwards: outside tests, a module may use only the modules that come
//! before it in [`ORDERS`]. Cargo already keeps the crates themselves in order.

use std::{collections::BTreeSet, fs};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::workspace;

/// Each entry has a crate's folder, a module in it (empty for the crate's root), and the order of
/// that module's children.
const ORDERS: [(&str, &str, &str); 6] = [
    (
        "profiler/model",
        "",
        "pid sum text time attributes request state wait_facts events loss frames libraries application samples inference examples",
    ),
    (
        "profiler/report",
        "",
        "duration profile filter diff explain summary formats spans page registry input",
    ),
    ("profiler/capture", "", "target hotspot unwind bpf record"),
    ("profiler/capture", "unwind", "ends raw_sample rules native walker symbolize thread_dump"),
    ("profiler/capture", "record", "kernel waits events recorder recompile launch"),
    ("profiler", "", "access output pipeline agent cli commands"),
];

/// A path from the crate's root, such as `["record", "waits"]`.
type ItemPath = Vec<String>;

/// What one source file declares and uses outside its tests.
#[derive(Default)]
struct Scan {
    /// The modules that are declared here and have files of their own.
    children: Vec<ItemPath>,
    /// Every path that begins with `crate`, `super` or `self`, in a `use` or anywhere else.
    paths: BTreeSet<ItemPath>,
}

impl Scan {
    fn of(source: &str, module: &[String]) -> Self {
        let mut scan = Self::default();
        scan.visit(source.parse().unwrap(), module);
        scan
    }

    fn visit(&mut self, stream: TokenStream, module: &[String]) {
        let tokens = Vec::from_iter(stream);
        let mut rest = &tokens[..];
        while let [first, after_first @ ..] = rest {
            rest = match (first, after_first) {
                (TokenTree::Punct(_), [attribute, item @ ..]) if is_test_attribute(attribute) => {
                    &item[item.iter().position(ends_item).map_or(item.len(), |end| end + 1)..]
                }
                (TokenTree::Ident(word), [name, body, after @ ..]) if word == "mod" => {
                    let child = [module, &[name.to_string()]].concat();
                    match body {
                        TokenTree::Group(body) => self.visit(body.stream(), &child),
                        _ => self.children.push(child),
                    }
                    after
                }
                (TokenTree::Ident(word), _)
                    if word == "crate" || word == "super" || word == "self" =>
                {
                    self.read_path(rest, module.to_vec())
                }
                (TokenTree::Group(group), _) => {
                    self.visit(group.stream(), module);
                    after_first
                }
                _ => after_first,
            };
        }
    }

    /// Adds the path at the start of `tokens`, or each path of a tree such as `a::{b, c::d}`, to
    /// `path`. Returns the tokens that follow.
    fn read_path<'a>(&mut self, tokens: &'a [TokenTree], mut path: ItemPath) -> &'a [TokenTree] {
        match tokens.first() {
            Some(TokenTree::Group(branches)) => {
                let branches = Vec::from_iter(branches.stream());
                for branch in branches.split(|token| is_punctuation(token, ',')) {
                    self.read_path(branch, path.clone());
                }
                return &tokens[1..];
            }
            Some(segment) => match segment.to_string().as_str() {
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                "self" => {}
                name => path.push(name.into()),
            },
            None => return tokens,
        }
        match &tokens[1..] {
            [one, two, rest @ ..] if is_punctuation(one, ':') && is_punctuation(two, ':') => {
                self.read_path(rest, path)
            }
            rest => {
                self.paths.insert(path);
                rest
            }
        }
    }
}

fn is_punctuation(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == character)
}

fn is_test_attribute(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else { return false };
    group.delimiter() == Delimiter::Bracket && {
        let text = group.stream().to_string().replace(' ', "");
        text == "cfg(test)" || text.starts_with("cfg(all(test,")
    }
}

fn ends_item(token: &TokenTree) -> bool {
    is_punctuation(token, ';')
        || matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace)
}

/// Returns the file of a module, from the root of the workspace.
fn file_of(folder: &str, module: &[String]) -> String {
    let stem = if module.is_empty() { "lib".into() } else { module.join("/") };
    let plain = format!("{folder}/src/{stem}.rs");
    if workspace().join(&plain).exists() { plain } else { format!("{folder}/src/{stem}/mod.rs") }
}

/// Returns a line for each way in which the children of `parent` depart from `order`.
fn violations(folder: &str, parent: &[String], order: &[&str]) -> Vec<String> {
    let scan = |module: &[String]| {
        let file = file_of(folder, module);
        Scan::of(&fs::read_to_string(workspace().join(&file)).expect(&file), module)
    };
    let rank = |path: &[String]| {
        let child = path.strip_prefix(parent)?.first()?;
        order.iter().position(|name| name == child)
    };
    let mut modules = scan(parent).children;
    let mut found = Vec::new();
    let declared = BTreeSet::from_iter(modules.iter().map(|it| it[parent.len()].as_str()));
    if declared != BTreeSet::from_iter(order.iter().copied()) {
        found.push(format!(
            "{} declares {declared:?}, so ORDERS must list just those",
            file_of(folder, parent)
        ));
    }
    while let Some(module) = modules.pop() {
        let Scan { children, paths } = scan(&module);
        for path in
            paths.iter().filter(|path| rank(&module).is_some_and(|own| rank(path) > Some(own)))
        {
            found.push(format!("{} uses {}", file_of(folder, &module), path.join("::")));
        }
        modules.extend(children);
    }
    found
}

#[test]
fn no_module_uses_one_that_comes_later() {
    let mut found = Vec::new();
    for (folder, parent, order) in ORDERS {
        let parent = Vec::from_iter(parent.split_terminator("::").map(String::from));
        found.extend(violations(folder, &parent, &Vec::from_iter(order.split(' '))));
    }
    assert!(found.is_empty(), "these break the order in {}:\n{}", file!(), found.join("\n"));
}

#[test]
fn a_wrong_order_is_reported_with_the_file_that_breaks_it() {
    let found =
        violations("profiler/capture", &[], &["hotspot", "target", "unwind", "bpf", "record"]);
    let expected = "profiler/capture/src/hotspot/mod.rs uses target::";
    assert!(found.iter().any(|line| line.starts_with(expected)), "{found:?}");
}

#[test]
fn paths_are_found_in_trees_and_expressions_but_not_in_comments_or_tests() {
    let source = r#"
        //! See [`crate::in_comment`].
        use crate::{one::A, two::{self, B}};
        #[cfg(test)]
        use crate::{in_test::A, in_test::B};
        mod child;
        #[cfg(test)]
        mod tests;
        mod inline { use super::super::three; }
        fn f() { println!("crate::in_text {}", super::super::four::g()); }
    "#;
    let scan = Scan::of(source, &["outer".into(), "inner".into()]);
    let paths = Vec::from_iter(scan.paths.iter().map(|path| path.join("::")));
    assert_eq!(paths, ["four::g", "one::A", "outer::three", "two", "two::B"]);
    assert_eq!(scan.children, [["outer", "inner", "child"]]);
}
