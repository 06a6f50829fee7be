//! The activity screen: calls and system events from the audit log.

use maud::{Markup, html};
use sealpoint_audit::{ActivityFilter, CallRow};
use sealpoint_client::{
    Error, Result,
    activity::{Cursor, LogPage, LogRow, describe_event, parse_time, read_activity_page},
    audit::describe_report,
    text::{self, escape_control_chars, format_local_time, format_sentence},
};

use super::{
    components::{
        Icon, outcome_style, render_banner, render_button, render_dialog_button, render_empty_state_panel,
        render_field, render_heading, render_select, render_table,
    },
    sessions, timeline,
    view::{Screen, View},
};
use crate::{form::Form, state::ChainStatus};

const FILTERS: [&str; 4] = ["session", "key", "outcome", "since"];
const PERIODS: [(&str, &str); 5] = [
    ("", "Any time"),
    ("15m", "Last 15 minutes"),
    ("1h", "Last hour"),
    ("24h", "Last 24 hours"),
    ("7d", "Last 7 days"),
];
const OUTCOMES: [(&str, &str); 6] = [
    ("", "Any outcome"),
    ("done", "Done"),
    ("refused", "Refused"),
    ("anonymous", "Anonymous (sent without a key)"),
    ("failed", "Failed"),
    ("unknown", "Unknown"),
];

pub(super) fn render_screen(view: &View, form: &Form) -> Screen {
    let head = html! {
        (render_heading("Activity", "Every call that was made or refused, from the audit log.", &html! {}))
        (render_filters(view, form))
    };
    let body = match parse_query(form) {
        Ok((filter, cursor)) => {
            render_page(view, form, &read_activity_page(&view.metadata.log_reader, &filter, cursor))
        }
        Err(error) => render_banner(
            "bad",
            &format_sentence(escape_control_chars(&error.message)),
            &html! { a.button href="#activity" { "Clear" } },
        ),
    };
    Screen { head, body }
}

fn parse_query(form: &Form) -> Result<(ActivityFilter, Option<Cursor>)> {
    let filter = ActivityFilter {
        session: form.parse_optional("session")?,
        key: form.get_non_empty("key").map(String::from),
        outcome: form.parse_optional("outcome")?,
        since: form.get_non_empty("since").map(parse_time).transpose().map_err(Error::failed)?,
        until: None,
    };
    let cursor = form.parse_optional("before")?.zip(form.parse_optional("from")?);
    Ok((filter, cursor.map(|(before, from)| Cursor { before, from })))
}

fn render_filters(view: &View, form: &Form) -> Markup {
    // The selected value stays listed even if its session has ended or its key was removed.
    let render_filter = |name: &str, any_label: &str, mut values: Vec<String>| {
        let selected = form.get_text(name);
        if !selected.is_empty() && !values.iter().any(|value| value == selected) {
            values.push(selected.into());
        }
        let values = values.into_iter().map(|value| (value.clone(), escape_control_chars(&value)));
        render_select(name, selected, [(String::new(), any_label.into())].into_iter().chain(values))
    };
    let sessions = view.view_state.sessions().iter().map(|session| session.id.to_string()).collect();
    let keys = view.metadata.keys.iter().map(|key| key.name.clone()).collect();
    html! {
        form.filters data-screen="activity" {
            (render_field("Session", "", &render_filter("session", "Any session", sessions)))
            (render_field("Key", "", &render_filter("key", "Any key", keys)))
            (render_field("Outcome", "", &render_select("outcome", form.get_text("outcome"), OUTCOMES)))
            (render_field("Time", "", &render_select("since", form.get_text("since"), PERIODS)))
        }
    }
}

fn render_page(view: &View, form: &Form, page: &LogPage) -> Markup {
    let is_newest = form.get_non_empty("before").is_none();
    let rows = html! {
        @for line in &page.lines { @match line {
            LogRow::Call(row) => (render_call_row(row)),
            LogRow::Event(record) => tr.event {
                td.nowrap { (format_local_time(record.time)) }
                td colspan="4" { (escape_control_chars(&describe_event(&record.event))) }
            },
        } }
    };
    let render_page_link = |label: &str, cursor: Option<Cursor>| {
        html! {
            form data-screen="activity" {
                @for name in FILTERS { input type="hidden" name=(name) value=(form.get_text(name)); }
                @if let Some(Cursor { before, from }) = cursor {
                    input type="hidden" name="before" value=(before);
                    input type="hidden" name="from" value=(from);
                }
                button { (label) }
            }
        }
    };
    html! {
        @if let Some(read_error) = &page.read_error {
            (render_banner("bad", &format!("Part of the log could not be read: {}. If an unlock method was just removed, refresh.", escape_control_chars(read_error)),
                &render_dialog_button("", "Refresh", &[("step", "refresh")])))
        }
        section.panel aria-label="Overview" {
            (timeline::render_timeline(page, view.state, is_newest))
            (render_chain_status(&view.view_state.chain))
        }
        @if !page.lines.iter().any(|line| matches!(line, LogRow::Call(_))) {
            @if let (Some(_), Some((_, oldest))) = (page.older, page.span) {
                (render_empty_state_panel(Icon::Pulse, "No recent call matches", &html! { p { "None since " (format_local_time(oldest)) ". Older ones may match." } }))
            } @else if FILTERS.iter().any(|name| form.is_checked(name)) {
                (render_empty_state_panel(Icon::Pulse, "No call matches", &html! { a.button href="#activity" { "Clear the filters" } }))
            } @else if is_newest {
                (render_empty_state_panel(Icon::Pulse, "No calls yet", &sessions::render_start_hint()))
            }
        }
        @if !page.lines.is_empty() { (render_table("log", &["Time", "Outcome", "Call", "Key", "Session"], &rows)) }
        .pages {
            @if !is_newest { (render_page_link("Newest", None)) }
            @if page.older.is_some() { (render_page_link("Older", page.older)) }
        }
    }
}

fn render_call_row(row: &CallRow) -> Markup {
    let label = if row.is_open() { "open" } else { row.outcome.as_str() };
    html! {
        tr {
            td.nowrap { (format_local_time(row.time)) }
            td.nowrap { span.pill.(outcome_style(row.outcome)) { (label) } " " span.result { (escape_control_chars(&text::format_call_result(row))) } }
            td.main.mono { (escape_control_chars(&text::format_call(&row.call))) }
            td data-label="Key" { (escape_control_chars(row.call.key.as_deref().unwrap_or("–"))) }
            td { (sessions::render_session_link(row.call.session)) }
        }
    }
}

fn render_chain_status(chain: &ChainStatus) -> Markup {
    html! {
        .chain {
            @match chain {
                ChainStatus::Unchecked | ChainStatus::Checking => { span.mark.plain { (Icon::Verified) } p { "Checking the log's chain…" } },
                ChainStatus::Valid(time, report) => {
                    span.mark.good { (Icon::Verified) }
                    p {
                        strong { "The chain verifies" } ": " (describe_report(report)) ", checked at " (format_local_time(*time)) "."
                        @for notice in &report.notices { span.sub { (notice) } }
                    }
                },
                ChainStatus::Invalid(reason) => {
                    span.mark.bad { (Icon::Warning) }
                    p { strong { "The chain does not verify" } ": " (escape_control_chars(reason)) "." }
                },
            }
            (render_button("/verify", "", &html! { "Verify" }, &[]))
        }
    }
}
