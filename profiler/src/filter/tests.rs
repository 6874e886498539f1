use super::{Criteria, Filter, Pattern};
use crate::{
    events::Event,
    examples::{SECOND, START, add, empty},
    samples::Batch,
};

fn patterns(texts: &[&str]) -> Vec<Pattern> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn filtered(criteria: Criteria) -> (Batch, Filter) {
    let mut batch = empty(&[Event::CPU, Event::WALL]);
    add(&mut batch, Event::CPU, "exec-1", "a.Main.run a.B$1.parse", 0);
    add(&mut batch, Event::CPU, "exec-2", "a.Main.run a.C.write vfs_write", SECOND / 2);
    add(&mut batch, Event::CPU, "timer", "a.T.tick", SECOND);
    let wait = add(&mut batch, Event::WALL, "timer", "a.T.sleep", 0);
    (wait.duration, wait.weight) = (2 * SECOND, 4 * SECOND);
    let mut filter = Filter::new(criteria);
    filter.apply(&mut batch);
    (batch, filter)
}

fn range(from: &str, to: &str) -> Criteria {
    Criteria { from: from.parse().ok(), to: to.parse().ok(), ..Criteria::default() }
}

#[test]
fn a_range_keeps_its_start_and_not_its_end_and_its_part_of_a_wait() {
    let (batch, _) = filtered(range("0.5", "1"));
    assert_eq!(batch.span, START + SECOND / 2..START + SECOND);
    let kept = batch.samples.iter().map(|it| (it.stack, it.time - START, it.duration, it.count));
    assert_eq!(Vec::from_iter(kept), [(1, SECOND / 2, 0, 1), (3, SECOND / 2, SECOND / 2, 0)]);
    assert_eq!(batch.samples[1].weight, SECOND);
}

#[test]
fn patterns_match_anywhere_and_names_can_be_pasted() {
    let stacks = |threads: &[&str], include: &[&str], exclude: &[&str]| {
        let [threads, include, exclude] = [threads, include, exclude].map(patterns);
        let (batch, _) = filtered(Criteria { threads, include, exclude, ..Criteria::default() });
        Vec::from_iter(batch.samples.iter().map(|it| it.stack))
    };
    assert_eq!(stacks(&["ec-.*"], &[], &[]), [0, 1]);
    assert_eq!(stacks(&[], &["a.B$1.parse", "tick$"], &[]), [0, 2]);
    assert!(patterns(&["byte[]"])[0].is_in("byte[][]"));
    assert_eq!(stacks(&[], &["Main"], &["^vfs_"]), [0]);
}

#[test]
fn a_filter_that_matches_nothing_says_what_there_is() {
    let all = Criteria::default;
    for (criteria, expected) in [
        (range("5s", ""), "there is no sample from 2026-02-2"),
        (
            range("2", "1"),
            "--from is not before --to; the samples are from 0s to 2.0s, or 2026-02-2",
        ),
        (
            Criteria { exclude: patterns(&["."]), ..all() },
            "every stack has a frame that matches '.'",
        ),
        (
            Criteria { events: [Event::ALLOC].into(), ..all() },
            "alloc was not recorded; there is only cpu, wall",
        ),
        (
            Criteria { threads: patterns(&["http"]), ..all() },
            "no thread matches 'http'; the commonest threads are exec-*, timer",
        ),
        (
            Criteria { include: patterns(&["x"]), ..all() },
            "no frame matches 'x'; the commonest frames are a.B$1.parse, a.C.write,",
        ),
        (
            Criteria { threads: patterns(&["timer"]), include: patterns(&["Main"]), ..all() },
            "no sample passes all",
        ),
    ] {
        let reason = filtered(criteria).1.why_nothing().unwrap();
        assert!(reason.starts_with(expected), "{reason}");
    }
    let (_, filter) = filtered(Criteria { exclude: patterns(&["x"]), ..all() });
    assert!(filter.why_nothing().is_none() && filter.notices()[0].contains("nothing is excluded"));
}
