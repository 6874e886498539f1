//! Defines the terms of jprof's tables, for a reader who has not seen the manual.

use jprof_model::frames::{NOT_SAMPLED, OWN_WORK};

/// Each term as a table has it, and its definition. Spaces tell a column from the same word in a sentence.
const TERMS: [(&str, &str); 8] = [
    ("runnable ", "\"runnable\" is time in which a thread could run, but waited for a CPU."),
    (
        " safepoint ",
        "\"safepoint\" is time for which the JVM stopped a thread, as for garbage collection.",
    ),
    ("  waiting  ", "\"waiting\" is time in a sleep, or for another thread's result or signal."),
    (
        "  idle  ",
        "\"idle\" is time in which a pool's thread, or one of the JVM's own, had no work.",
    ),
    (" not seen ", "\"not seen\" is time in which no thread was seen with the request."),
    (NOT_SAMPLED, "[not sampled] stands for what jprof measured, but has no stack for."),
    (OWN_WORK, "[jprof] is time that jprof's own hooks in the kernel took on these threads."),
    (
        "  Bursts",
        "A burst is a range of time in which the rate, in the first column, was far above the usual one.",
    ),
];

/// Returns the definitions of the terms that `tables` has.
pub(super) fn used_in(tables: &str) -> impl Iterator<Item = &'static str> {
    TERMS.into_iter().filter(|(term, _)| tables.contains(term)).map(|(_, definition)| definition)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_column_is_defined_and_the_same_word_in_a_sentence_or_a_name_is_not() {
        let count = |text| super::used_in(text).count();
        assert_eq!(count("  running  runnable  waiting    idle  Threads, in seconds"), 3);
        assert_eq!(count("[idle-timeout-task], which was waiting for a lock"), 0);
    }
}
