//! `cargo xtask bench`: what jprof costs, beside async-profiler and JFR.

mod context;
mod figures;
mod files;
mod footprint;
mod locks;
mod native;
mod overhead;
mod page;
mod profilers;

use jprof_tests::Jdk;

type Part = (&'static str, fn(&Jdk));

const PARTS: [Part; 12] = [
    ("pause", overhead::pause),
    ("sample", overhead::cpu_for_a_sample),
    ("events", overhead::events),
    ("context", context::added_to_a_sample),
    ("locks", locks::compare),
    ("native", native::added_to_a_call),
    ("footprint", footprint::recording),
    ("agent", footprint::agent),
    ("scale", footprint::scale),
    ("size", files::size),
    ("reading", files::reading),
    ("page", page::ten_minutes),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names = PARTS.map(|part| part.0);
    assert!(wanted.iter().all(|it| names.contains(&&**it)), "the parts are {names:?}");
    let jdk = Jdk::newest();
    println!("{jdk}. Each figure is a median, with the least and the most of its runs.");
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            run(&jdk);
        }
    }
}
