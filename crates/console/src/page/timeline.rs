//! An SVG timeline of calls, vault state and screen state.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use sealpoint_audit::{Event, Outcome};
use sealpoint_client::{activity::LogPage, text::format_local_time};
use sealpoint_policy::VaultState;
use sealpoint_types::ScreenState;

use super::components::outcome_style;

const COLUMN_COUNT: usize = 72;
const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 56.0;
const MIN_DURATION: SignedDuration = SignedDuration::from_secs(1);
const STACK_ORDER: [Outcome; 5] =
    [Outcome::Done, Outcome::Anonymous, Outcome::Failed, Outcome::Unknown, Outcome::Refused];

/// `Some(true)` if unlocked, `Some(false)` if locked, `None` if unknown.
type LockState = Option<bool>;

/// `gateway_state` is the gateway's current state, which ends the newest page.
pub(super) fn render_timeline(
    page: &LogPage,
    gateway_state: Option<(VaultState, ScreenState)>,
    is_newest: bool,
) -> Markup {
    let Some((newest, start)) = page.span else { return html! {} };
    let end = if is_newest { Timestamp::now().max(newest) } else { newest }.max(start + MIN_DURATION);
    let x = |time: Timestamp| {
        (time.duration_since(start).div_duration_f64(end.duration_since(start))).clamp(0.0, 1.0) * WIDTH
    };

    let mut columns = [[0u32; STACK_ORDER.len()]; COLUMN_COUNT];
    for (time, outcome) in &page.calls {
        let layer = STACK_ORDER.iter().position(|candidate| candidate == outcome).unwrap_or(0);
        columns[((x(*time) / WIDTH * COLUMN_COUNT as f64) as usize).min(COLUMN_COUNT - 1)][layer] += 1;
    }
    let max_call_count =
        f64::from(columns.iter().map(|column| column.iter().sum::<u32>()).max().unwrap_or(0).max(1));
    let column_width = WIDTH / COLUMN_COUNT as f64;
    let bars = columns.iter().enumerate().flat_map(|(index, column)| {
        let mut top = HEIGHT;
        STACK_ORDER.into_iter().zip(*column).filter(|(_, count)| *count > 0).map(move |(outcome, count)| {
            // The minimum height keeps one refusal visible among thousands of calls.
            let height = (f64::from(count) / max_call_count * (HEIGHT - 6.0)).max(2.0);
            top -= height;
            html! { rect.(outcome_style(outcome)) x=(index as f64 * column_width + 1.0) y=(format!("{top:.1}")) width=(column_width - 2.0) height=(format!("{height:.1}")) {} }
        })
    });

    let band = |change: fn(&Event) -> Option<LockState>, current: LockState| {
        let changes: Vec<_> = page
            .events
            .iter()
            .rev()
            .filter_map(|record| Some((x(record.time), change(&record.event)?)))
            .collect();
        // Without a state change in range, the current state applies to the whole range.
        let first = (0.0, current.filter(|_| is_newest && changes.is_empty()));
        let ends = changes.iter().map(|(from, _)| *from).chain([WIDTH]);
        html! {
            svg.band viewBox="0 0 720 8" preserveAspectRatio="none" aria-hidden="true" {
                @for ((from, state), to) in [first].iter().chain(&changes).zip(ends) {
                    @if let Some(is_unlocked) = state {
                        rect.(if *is_unlocked { "unlocked" } else { "locked" }) x=(format!("{from:.1}")) width=(format!("{:.1}", (to - from).max(1.0))) height="8" {}
                    }
                }
            }
        }
    };
    html! {
        figure.timeline {
            span { "Calls" }
            svg.bars viewBox="0 0 720 56" preserveAspectRatio="none" role="img"
                aria-label={ (page.calls.len()) " calls since " (format_local_time(start)) } { @for bar in bars { (bar) } }
            span { "Vault" } (band(vault_state_after, Some(gateway_state.is_some_and(|(vault, _)| vault.is_unlocked()))))
            span { "Screen" } (band(screen_state_after, gateway_state.and_then(|(_, screen)| to_lock_state(screen))))
            figcaption {
                span { (format_local_time(start)) }
                span.legend {
                    @for (class, label) in [("good", "done"), ("bad", "refused"), ("warn", "anonymous, failed or unknown"), ("unlocked", "unlocked"), ("locked", "locked")] {
                        span.(class) { (label) }
                    }
                }
                span { @if is_newest { "now" } @else { (format_local_time(end)) } }
            }
        }
    }
}

fn vault_state_after(event: &Event) -> Option<LockState> {
    match event {
        Event::Unlocked { .. } => Some(Some(true)),
        Event::Locked { .. } | Event::Started { .. } | Event::Stopped | Event::Quarantined { .. } => {
            Some(Some(false))
        }
        _ => None,
    }
}

fn screen_state_after(event: &Event) -> Option<LockState> {
    match event {
        Event::Screen { state } => Some(to_lock_state(*state)),
        Event::Stopped => Some(None),
        _ => None,
    }
}

fn to_lock_state(screen: ScreenState) -> LockState {
    (screen != ScreenState::Unwatched).then_some(screen == ScreenState::Unlocked)
}
