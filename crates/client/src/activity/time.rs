//! Parses the bounds of a time range.

use jiff::{Timestamp, civil, tz::TimeZone};

/// Accepts an age, a local date or time, or a time with a UTC offset.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let parse_age = || {
        Timestamp::now()
            .checked_sub(
                text.parse::<jiff::Span>()
                    .ok()?
                    .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
                    .ok()?
                    .abs(),
            )
            .ok()
    };
    let parse_local_time = || {
        Some(text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
    };
    text.parse()
        .ok()
        .or_else(parse_local_time)
        .or_else(parse_age)
        .ok_or("expected an age (2h, 90d), or a date or time (2027-01-05, 2027-01-05T09:00)")
}
