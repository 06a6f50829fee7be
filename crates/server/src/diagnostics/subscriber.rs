//! Filters, rate-limits and formats `tracing` events.

use std::{
    collections::HashMap,
    fmt::{Debug, Write},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

const MAX_DISTINCT_EVENTS: usize = 1024;
/// Occurrence counts reset at this interval, so that a recurring error stays visible.
const RATE_WINDOW_SECONDS: i64 = 3600;

/// Emits an event only when its occurrence count is a power of two, so that a flood cannot rotate
/// other events out of the file.
pub(super) struct DiagnosticSubscriber<F> {
    emit_line: F,
    counts: Mutex<OccurrenceCounts>,
}

#[derive(Default)]
struct OccurrenceCounts {
    window_index: i64,
    by_text: HashMap<String, u64>,
}

impl OccurrenceCounts {
    fn increment(&mut self, text: &str, now: Timestamp) -> u64 {
        let window_index = now.as_second() / RATE_WINDOW_SECONDS;
        if window_index != self.window_index || self.by_text.len() >= MAX_DISTINCT_EVENTS {
            *self = Self { window_index, by_text: HashMap::new() };
        }
        let count = self.by_text.entry(text.into()).or_default();
        *count += 1;
        *count
    }
}

impl<F> DiagnosticSubscriber<F> {
    pub(super) fn new(emit_line: F) -> Self {
        Self { emit_line, counts: Mutex::default() }
    }
}

impl<F: Fn(String) + 'static> Subscriber for DiagnosticSubscriber<F> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO && metadata.target().starts_with("sealpoint_")
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = format!("{} {}:", event.metadata().level(), event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, " {value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let now = Timestamp::now();
        let count = self.counts.lock().increment(&text, now);
        if count.is_power_of_two() {
            (self.emit_line)(format!("{now:.3} {text} count={count}\n"));
        }
    }

    // `enabled` rejects every span, so the span methods have nothing to record.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flood_is_rate_limited_and_hides_no_other_event() {
        let (sender, receiver) = std::sync::mpsc::channel();
        tracing::subscriber::with_default(
            DiagnosticSubscriber::new(move |line| sender.send(line).unwrap()),
            || {
                (0..10_000).for_each(|_| tracing::warn!("frequent"));
                tracing::warn!("rare");
            },
        );
        let lines: Vec<String> = receiver.try_iter().collect();
        assert!(lines.len() < 30, "{lines:?}");
        assert!(lines.last().unwrap().ends_with("rare count=1\n"));
    }
}
