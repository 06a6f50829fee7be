//! The sessions screen: live sessions from the gateway and ended sessions from the log.

use maud::{Markup, html};
use sealpoint_audit::EndReason;
use sealpoint_client::{
    activity,
    text::{escape_control_chars, format_local_time},
};
use sealpoint_policy::SessionView;
use sealpoint_types::Id;

use super::{
    components::{
        Icon, render_agent, render_empty_state_panel, render_heading, render_restrict_button, render_table,
    },
    view::{Screen, View},
};

pub(super) fn render_screen(view: &View) -> Screen {
    let (ended, has_more) = activity::read_recent_sessions(&view.metadata.log_reader, view.state.is_some());
    let rows = html! {
        @for row in &ended { tr {
            td.main { (render_agent(&row.agent)) }
            td { (render_session_link(row.id)) }
            td.nowrap data-label="Started" { (format_local_time(row.started)) }
            td data-label="Calls" { (row.calls) }
            td { @if let Some(reason) = row.end_reason { (render_end_reason(reason)) } }
        } }
    };
    let body = html! {
        @if view.view_state.sessions().is_empty() {
            (render_empty_state_panel(Icon::Terminal, "No agent is connected", &render_start_hint()))
        } @else {
            (render_live_sessions(view.view_state.sessions().iter()))
        }
        @if !ended.is_empty() {
            h2 { "Ended" }
            (render_table("", &["Agent", "Session", "Started", "Calls", "Ended by"], &rows))
        }
        @if has_more { p.footnote { "For earlier sessions, run " code { "sp sessions --all" } "." } }
    };
    let subtitle = "One running process each. Revoking one closes its connections immediately.";
    Screen { head: render_heading("Sessions", subtitle, &html! {}), body }
}

pub(super) fn render_live_sessions<'a>(sessions: impl Iterator<Item = &'a SessionView>) -> Markup {
    let rows = html! {
        @for session in sessions { tr {
            td.main { (render_agent(&session.agent)) }
            td { (render_session_link(session.id)) span.sub { "through " (escape_control_chars(&session.agent.via)) ", sandbox: " (session.agent.sandbox.unwrap_or_default()) } }
            td { @if session.approved { span.pill.dot.good { "Approved" } } @else { span.pill.dot.warn { "Pending" } } }
            td.buttons { (render_restrict_button("Revoke", "revoke", &session.id.to_string())) }
        } }
    };
    render_table("", &["Agent", "Session", "State", ""], &rows)
}

pub(super) fn render_start_hint() -> Markup {
    html! {
        p {
            "Start an agent with " code { "sp run -- CMD" } ", or give it the MCP server " code { "sp mcp" }
            ". Its first call creates an approval request."
        }
    }
}

/// Links to the activity screen, filtered by `session`.
pub(super) fn render_session_link(session: Id) -> Markup {
    html! { a.mono.nowrap href={ "#activity?session=" (session) } { (session) } }
}

fn render_end_reason(reason: EndReason) -> Markup {
    let (style, label) = match reason {
        EndReason::Exited => ("plain", "Exit"),
        EndReason::Exec => ("plain", "New program"),
        EndReason::Locked => ("plain", "Lock"),
        EndReason::Restart => ("plain", "Restart"),
        EndReason::Denied => ("bad", "Denied"),
        EndReason::Revoked => ("bad", "Revoked"),
    };
    html! { span.pill.(style) { (label) } }
}
