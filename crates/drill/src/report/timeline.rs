//! The SVG timeline. Steps have equal widths, so that a long screen lock does not compress the others.

use jiff::Timestamp;
use maud::{Markup, html};
use sealpoint_audit::Event;
use sealpoint_types::ScreenState;

use super::{
    attempt,
    model::{Report, StepReport, StepStatus},
};
use crate::call::Route;

const WIDTH: f64 = 1000.0;
const LABEL_WIDTH: f64 = 132.0;
const BAND_HEIGHT: f64 = 16.0;
const ROW_HEIGHT: f64 = 15.0;
/// The padding on each side of a column, as a fraction of its width.
const COLUMN_PADDING: f64 = 0.1;
/// The y coordinates of the lanes' top edges.
const SCREEN_LANE_Y: f64 = 44.0;
const VAULT_LANE_Y: f64 = 68.0;
const AGENT_LANE_Y: f64 = 96.0;
const SERVER_LANE_Y: f64 = AGENT_LANE_Y + 4.0 * ROW_HEIGHT + 12.0;
const HEIGHT: f64 = SERVER_LANE_Y + 4.0 * ROW_HEIGHT + 6.0;

/// Maps timestamps to x coordinates. Holds the time range of each column.
struct TimeScale(Vec<[Timestamp; 2]>);

pub(super) fn render(report: &Report) -> Markup {
    let (steps, spans): (Vec<_>, _) =
        report.steps.iter().filter_map(|step| Some((step, get_time_range(report, step)?))).unzip();
    let scale = TimeScale(spans);
    let Some(&[_, end]) = scale.0.last() else { return html! { p { "No step was completed." } } };
    let row_y = |top: f64, route| {
        top + ROW_HEIGHT
            * (Route::ALL.iter().position(|candidate| *candidate == route).unwrap_or(0) as f64 + 0.5)
    };
    let attempts = || report.attempts.iter().filter(|attempt| !attempt.warm_up && attempt.began <= end);
    html! {
        div.scroll-container { svg.timeline viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img"
            aria-label="Screen state, vault state, agent calls and deliveries for each step" {
            @for (index, step) in steps.iter().enumerate() {
                @let x = LABEL_WIDTH + scale.column_width() * index as f64;
                @let (name, variant) = step.id.split_once('-').unwrap_or((&step.id, ""));
                rect.column.odd[index % 2 == 1].mismatch[step.status == StepStatus::Failed]
                    x=(x) y="0" width=(scale.column_width()) height=(HEIGHT) { title { (step.title) } }
                text.step x=(x + scale.column_width() / 2.0) y="19" { (name) }
                text.step.minor x=(x + scale.column_width() / 2.0) y="32" { (variant) }
            }
            @for (name, top) in [("Screen", SCREEN_LANE_Y), ("Vault", VAULT_LANE_Y), ("Agent", AGENT_LANE_Y), ("Server", SERVER_LANE_Y)] {
                text.lane x="0" y=(top + 12.0) { (name) }
            }
            @for top in [AGENT_LANE_Y, SERVER_LANE_Y] {
                @for route in Route::ALL {
                    text.route x=(LABEL_WIDTH - 6.0) y=(row_y(top, route) + 3.0) { (route) }
                    line x1=(LABEL_WIDTH) x2=(WIDTH) y1=(row_y(top, route)) y2=(row_y(top, route)) {}
                }
            }
            (render_band(report, &scale, SCREEN_LANE_Y, get_screen_class))
            (render_band(report, &scale, VAULT_LANE_Y, get_vault_class))
            @for [from, to] in &report.network_partitions {
                rect.partition x=(scale.time_to_x(*from)) y=(SERVER_LANE_Y) width=(scale.time_to_x(*to) - scale.time_to_x(*from)) height=(4.0 * ROW_HEIGHT) {}
            }
            @for call in attempts() {
                @let is_pending = attempt::get_css_class(call) == "interrupted" || !call.approval_requests.is_empty() && call.deliveries.is_empty();
                @let time = call.activity.last().map(|row| row.time).or(call.ended).filter(|_| !is_pending);
                circle.(attempt::get_css_class(call)) cx=(scale.time_to_x(time.unwrap_or(call.began))) cy=(row_y(AGENT_LANE_Y, call.route)) r="3.4" {
                    title { (call.id) ": " (attempt::format_response(call)) }
                }
                @for recorded_request in &call.deliveries {
                    rect.delivery x=(scale.time_to_x(recorded_request.time) - 3.0) y=(row_y(SERVER_LANE_Y, call.route) - 3.0) width="6" height="6" {
                        title { (call.id) " received at " (attempt::format_time(recorded_request.time)) }
                    }
                }
            }
        } }
        p.legend {
            @for (class, meaning) in [
                ("bar unlocked", "unlocked"), ("bar locked", "locked"), ("bar absent", "no gateway, or not monitored"),
                ("dot done", "call done"), ("dot refused", "refused"), ("dot interrupted", "interrupted"),
                ("delivery", "delivery"), ("bar partition", "network partition"),
            ] { span { i class=(class) {} (meaning) } }
            @if report.count_steps(StepStatus::Failed) > 0 { span { i.dot.mismatch {} "not as expected" } }
        }
    }
}

/// The time range of `step` without its setup calls; `None` if it made no other call.
fn get_time_range(report: &Report, step: &StepReport) -> Option<[Timestamp; 2]> {
    let attempts = || report.attempts.iter().filter(|attempt| attempt.step == step.id);
    let first = attempts().find(|attempt| !attempt.warm_up)?.began;
    let ready = attempts().filter_map(|attempt| attempt.ended).filter(|ended| *ended < first).max();
    Some([ready.or(step.began)?, step.ended?])
}

/// Renders a lane's states from the audit records.
fn render_band(
    report: &Report,
    scale: &TimeScale,
    top: f64,
    state: fn(&Event) -> Option<&'static str>,
) -> Markup {
    // In a live drill, the last screen event may predate the drill's records.
    let first =
        report.attempts.first().map(|attempt| (report.began, Event::Screen { state: attempt.screen }));
    let events =
        first.into_iter().chain(report.changes.iter().map(|record| (record.time, record.event.clone())));
    let changes: Vec<_> =
        events.filter_map(|(time, event)| Some((scale.time_to_x(time), state(&event)?))).collect();
    let ends = changes.iter().skip(1).map(|(x, _)| *x).chain([WIDTH]);
    html! {
        @for ((x, class), end) in changes.iter().zip(ends) {
            rect.(class) x=(x) y=(top) width=((end - x).max(0.0)) height=(BAND_HEIGHT) {}
        }
    }
}

fn get_screen_class(event: &Event) -> Option<&'static str> {
    match event {
        Event::Screen { state: ScreenState::Locked } => Some("locked"),
        Event::Screen { state: ScreenState::Unlocked } => Some("unlocked"),
        Event::Screen { state: ScreenState::Unwatched } | Event::Stopped => Some("absent"),
        _ => None,
    }
}

fn get_vault_class(event: &Event) -> Option<&'static str> {
    match event {
        Event::Unlocked { .. } => Some("unlocked"),
        Event::Locked { .. } | Event::Started { .. } => Some("locked"),
        Event::Stopped => Some("absent"),
        _ => None,
    }
}

impl TimeScale {
    fn column_width(&self) -> f64 {
        (WIDTH - LABEL_WIDTH) / self.0.len() as f64
    }

    /// A time between two columns maps to their shared edge.
    fn time_to_x(&self, time: Timestamp) -> f64 {
        let index = self.0.partition_point(|[_, end]| *end < time).min(self.0.len() - 1);
        let [start, end] = self.0[index];
        let seconds_from_start = |later: Timestamp| later.duration_since(start).as_secs_f64();
        let column_offset = match seconds_from_start(time) / seconds_from_start(end).max(f64::EPSILON) {
            ..=0.0 => 0.0,
            fraction => COLUMN_PADDING + fraction.min(1.0) * (1.0 - 2.0 * COLUMN_PADDING),
        };
        ((LABEL_WIDTH + self.column_width() * (index as f64 + column_offset)) * 10.0).round() / 10.0
    }
}
