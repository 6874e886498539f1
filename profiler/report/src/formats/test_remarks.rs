//! Checks that every format preserves a recording's losses, services and application.

use base64::{Engine, engine::general_purpose::STANDARD};
use jprof_model::{
    events::Event,
    examples::{SECOND, START, add, empty, varied},
    loss::{Loss, LossKind, STACK_LOST},
    samples::Batch,
};

use super::tests::{collapsed, gunzipped, gzipped, only, read, written};
use crate::{
    diff::Comparison, examples::profiles, profile::Profile, registry, summary::comparison_table,
};

fn through(format: &str, batch: Batch) -> Vec<Profile> {
    profiles(&read(&written(format, &[batch])))
}

#[test]
fn jfr_gives_back_the_pod_of_each_process() {
    let batch = Batch { pods: [(jprof_model::Pid(40), "shop/cart-1".into())].into(), ..varied() };
    assert_eq!(read(&written("jfr", std::slice::from_ref(&batch)))[0].pods, batch.pods);
}

#[test]
fn every_format_gives_back_losses_services_and_the_application() {
    for format in registry::ALL {
        let mut batch = if format.holds_several_events { varied() } else { only(Event::CPU) };
        let range = START + 5..START + SECOND;
        batch.losses.push(Loss { range, event: None, samples: 70, kind: LossKind::Stacks });
        let (expected, found) = (profiles(&[batch.clone()]), through(format.name, batch));
        assert_eq!(expected.len(), found.len());
        for (expected, found) in expected.iter().zip(&found) {
            assert_eq!(
                (&found.losses, &found.services, &found.application),
                (&expected.losses, &expected.services, &expected.application),
                "{:?} in {format:?}",
                expected.event
            );
        }
        assert_eq!(found[0].taken(), 80, "{format:?}");
    }
}

#[test]
fn a_lost_stack_stays_one_frame() {
    let mut batch = empty(&[Event::CPU]);
    add(&mut batch, Event::CPU, "exec-1", STACK_LOST, 0);
    for format in registry::ALL {
        let back = read(&written(format.name, &[batch.clone()]));
        assert_eq!(collapsed(&back), "[stack lost] 1\n", "{format:?}");
    }
}

#[test]
fn a_page_of_an_earlier_release_gives_the_share_that_it_has_lost() {
    let page = String::from_utf8(written("html", &[only(Event::CPU)])).unwrap();
    let packed = page.split_once("text/plain\">").unwrap().1.split_once('<').unwrap().0;
    let json = gunzipped(&STANDARD.decode(packed).unwrap());
    let mut data: serde_json::Value = serde_json::from_slice(&json).unwrap();
    data.as_object_mut().unwrap().remove("remarks");
    data["events"][0]["quality"] =
        "Stacks: 8.0% whole, 1.0% cut (bad frame 1.0%), 91.0% lost.".into();
    let page = page.replace(packed, &STANDARD.encode(gzipped(data.to_string().as_bytes())));
    let profile = profiles(&read(page.as_bytes())).remove(0);
    assert_eq!((profile.losses.count(LossKind::Samples), profile.taken()), (91, 100));
}

#[test]
fn every_difference_tells_of_losses() {
    let side = || profiles(&[only(Event::CPU)]).remove(0);
    let comparisons = [Comparison::new(side(), side())];
    for (name, is_packed) in [("pprof", true), ("collapsed", false)] {
        let mut bytes = Vec::new();
        registry::by_name(name).unwrap().write_difference.unwrap()(&comparisons, &mut bytes)
            .unwrap();
        let bytes = if is_packed { gunzipped(&bytes) } else { bytes };
        assert!(
            String::from_utf8_lossy(&bytes).contains("After, 10.0% of the samples (1) were lost")
        );
    }
}

#[test]
fn one_stall_among_many_short_waits_is_noise_also_in_files_of_totals() {
    let side = |stall| {
        let mut batch = empty(&[Event::LOCK]);
        for nanos in [100_000; 1000].into_iter().chain(stall) {
            let wait = add(&mut batch, Event::LOCK, "exec-1", "a.B.pay a.Lock", 0);
            (wait.duration, wait.weight) = (nanos, nanos);
        }
        batch
    };
    for format in registry::ALL {
        let [before, after] =
            [None, Some(SECOND)].map(|it| through(format.name, side(it)).remove(0));
        let text = comparison_table(&Comparison::new(before, after));
        assert!(text.contains("Change: +0.500~ threads"), "{format:?}: {text}");
    }
}
