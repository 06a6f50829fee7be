//! Renders each attempt: its approval requests, response, audit records and deliveries.

use jiff::Timestamp;
use maud::{Markup, html};
use sealpoint_client::text::{self, escape_control_chars};

use super::model::{StepReport, StepStatus};
use crate::{
    call::CallResponse,
    evaluation::{Attempt, ObservedApprovalRequest, format_outcome},
};

pub(super) fn render_badge(status: StepStatus) -> Markup {
    html! { span.badge.(status.as_str().replace(' ', "-")) { (status.as_str()) } }
}

pub(super) fn render_step_attempts(step: &StepReport, attempts: &[Attempt]) -> Markup {
    let step_attempts: Vec<_> = attempts.iter().filter(|attempt| attempt.step == step.id).collect();
    html! {
        @if !step_attempts.is_empty() {
            h3 id=(step.id) { (step.id) " " (step.title) " " (render_badge(step.status)) }
            div.scroll-container { table.evidence {
                thead { tr { th { "Attempt" } th { "Caller" } th { "Activity" } th { "Sessions" } th { "Recording server" } } }
                @for attempt in step_attempts { tbody.warm-up[attempt.warm_up] { (render_rows(attempt)) } }
            } }
        }
    }
}

/// The CSS class that colours an attempt in the tables and the timeline.
pub(super) fn get_css_class(attempt: &Attempt) -> &'static str {
    match &attempt.response {
        _ if !attempt.problems.is_empty() => "mismatch",
        Some(CallResponse::Done { .. }) => "done",
        Some(CallResponse::Refused { code, .. }) if *code != sealpoint_types::RefusalCode::Interrupted => {
            "refused"
        }
        _ => "interrupted",
    }
}

pub(super) fn format_response(attempt: &Attempt) -> String {
    match &attempt.response {
        Some(CallResponse::Refused { code, .. }) if get_css_class(attempt) != "interrupted" => {
            format!("refused: {code}")
        }
        Some(CallResponse::AgentExited) => "exited".into(),
        Some(response) => escape_control_chars(&response.to_string()),
        None => "no response".into(),
    }
}

pub(super) fn format_time(time: Timestamp) -> String {
    time.strftime("%H:%M:%S%.3f").to_string()
}

fn render_rows(attempt: &Attempt) -> Markup {
    html! {
        tr {
            td {
                b { (attempt.route) } @if attempt.warm_up { " (setup)" }
                small { code { (attempt.id) } }
                small { "vault " (attempt.vault) ", screen " (attempt.screen) }
            }
            td {
                span.(get_css_class(attempt)) { (format_response(attempt)) }
                small { "started " (format_time(attempt.began)) }
                @if let Some(ended) = attempt.ended { small { "ended " (format_time(ended)) } }
            }
            td {
                @if let Some(row) = attempt.activity.last() {
                    (format_outcome(row))
                    small { "record " (row.seq) " at " (format_time(row.time)) }
                    small { (escape_control_chars(&text::format_call(&row.call))) }
                } @else { "no entry" @if attempt.problems.is_empty() { small { "it reached no gateway" } } }
            }
            td {
                @if let Some(session) = &attempt.session {
                    code { (session.id) }
                    small { "pid " (session.agent.pid) }
                    small { (session.state) @if let Some(reason) = session.end_reason { ": " (reason) } }
                } @else { "–" }
            }
            td {
                @for recorded_request in &attempt.deliveries {
                    "received " (format_time(recorded_request.time))
                    small { (escape_control_chars(recorded_request.key.as_deref().unwrap_or("no known key"))) }
                }
                @if attempt.deliveries.is_empty() { b { "nothing" } }
            }
        }
        @if !attempt.approval_requests.is_empty() || !attempt.problems.is_empty() {
            tr.detail-row { td colspan="5" {
                @for problem in &attempt.problems { p.problem { (escape_control_chars(problem)) } }
                @for observed in &attempt.approval_requests { (render_approval_request(observed, attempt.warm_up)) }
            } }
        }
    }
}

fn render_approval_request(
    ObservedApprovalRequest { view, decision, decided }: &ObservedApprovalRequest,
    is_collapsed: bool,
) -> Markup {
    let decision_text = decision
        .zip(*decided)
        .map_or("undecided".into(), |(verdict, time)| format!("{verdict} {}", format_time(time)));
    html! {
        details.approval-request open[!is_collapsed] {
            summary {
                b { (text::get_approval_title(view.kind)) } " Approval request " code { (view.id) }
                ", created " (format_time(view.created_at)) ", " (decision_text)
            }
            dl {
                div { dt { "Signer" } dd { b { (escape_control_chars(&view.agent.signer)) } } }
                @for (label, value) in text::list_approval_fields(view) { div { dt { (label) } dd { (value) } } }
                @if let Some(preview) = &view.preview {
                    div { dt { "Request" } dd { @for line in preview.lines() { (escape_control_chars(line)) " " } } }
                }
                @if let Some(claim) = &view.agent.claim { div { dt { "Claims to be" } dd { (escape_control_chars(claim)) } } }
            }
        }
    }
}
