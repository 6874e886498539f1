//! Reads durations such as `500ms`, `1m 30s` and `1.5h`, from options and from JFR settings.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, fmt::friendly::SpanParser};

const NANOS_IN_A_SECOND: u128 = 1_000_000_000;
/// A month counts as 30.44 days, and a year as 365.25.
const SECONDS_IN_A_MONTH: u128 = 2_630_016;
const SECONDS_IN_A_YEAR: u128 = 31_557_600;

/// Reads a number of seconds, or a duration with units, in any letter case.
pub fn parse_option(text: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => parse(&text),
    }
}

/// Reads one or more numbers, each with a unit, and adds them up. Only zero needs no unit.
///
/// jiff supplies the units. It is not given the whole text, because it refuses fractions of days,
/// a fraction before another unit, and units that are not in descending order.
pub fn parse(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let mut rest = text;
    let mut total = Duration::ZERO;
    loop {
        let (number, after) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, after) =
            after.split_at(after.find(|it: char| !it.is_alphabetic()).unwrap_or(after.len()));
        total = total.checked_add(multiply(number, nanos_in(unit)?)?)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

fn nanos_in(unit: &str) -> Option<u128> {
    let one: Span = SpanParser::new().parse_span(format!("1{unit}")).ok()?;
    match (one.get_years(), one.get_months()) {
        (1, _) => Some(SECONDS_IN_A_YEAR * NANOS_IN_A_SECOND),
        (_, 1) => Some(SECONDS_IN_A_MONTH * NANOS_IN_A_SECOND),
        _ => one.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos().try_into().ok(),
    }
}

/// Multiplies in integers, so that `0.1s` is exact. `number` is decimal, and may contain spaces.
fn multiply(number: &str, unit_nanos: u128) -> Option<Duration> {
    let number = number.replace(char::is_whitespace, "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, "0"));
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit_nanos)?;
    let nanos = scaled / 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    let seconds = (nanos / NANOS_IN_A_SECOND).try_into().ok()?;
    Some(Duration::new(seconds, (nanos % NANOS_IN_A_SECOND) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_has_its_length() {
        for (units, length) in [
            ("nanos nsec ns", Duration::from_nanos(1)),
            ("usec us µs", Duration::from_micros(1)),
            ("millis msec ms", Duration::from_millis(1)),
            ("seconds second secs sec s", Duration::from_secs(1)),
            ("minutes minute mins min m", Duration::from_secs(60)),
            ("hours hour hrs hr h", Duration::from_secs(3600)),
            ("days day d", Duration::from_secs(86_400)),
            ("weeks week wks wk w", Duration::from_secs(604_800)),
            ("months month", Duration::from_secs(2_630_016)),
            ("years year yrs yr y", Duration::from_secs(31_557_600)),
        ] {
            for unit in units.split(' ') {
                assert_eq!(parse(&format!("3{unit}")), Some(3 * length), "{unit}");
            }
        }
    }

    #[test]
    fn terms_add_up_in_any_order_and_each_may_have_a_fraction() {
        for (text, millis) in [
            ("0", 0),
            ("20 ms", 20),
            (" 1m30s ", 90_000),
            ("30s 1m 1m", 150_000),
            ("0.5m 0.1s", 30_100),
            ("1.5d", 129_600_000),
            ("1 000.5000000000 s", 1_000_500),
        ] {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn malformed_and_overflowing_durations_are_refused() {
        let huge = "9".repeat(30) + "s";
        for text in [
            "",
            "5",
            "s",
            "everyChunk",
            "-1s",
            "+1s",
            "1.s",
            "1.2.3s",
            "1m 5",
            "1m s",
            "5x",
            "1s ago",
            &huge,
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
