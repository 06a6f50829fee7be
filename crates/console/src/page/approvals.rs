//! The approvals screen: pending approval requests.

use maud::{Markup, html};
use sealpoint_audit::ApprovalKind;
use sealpoint_client::text::{self, escape_control_chars, format_local_time};
use sealpoint_policy::{ApprovalRequestView, VaultState};

use super::{
    components::{
        Icon, render_dialog_button, render_empty_state_panel, render_heading, render_restrict_button,
        trust_style,
    },
    sessions,
    view::{Screen, View},
};

pub(super) fn render_screen(view: &View) -> Screen {
    let body = html! {
        @for request in view.view_state.approval_requests() {
            @let id = request.id.to_string();
            article.request id={ "request-" (id) } {
                (render_request_details(request))
                footer {
                    span.sub { "Requested at " (format_local_time(request.created_at)) }
                    (render_restrict_button("Deny", "deny", &id))
                    @match request.kind {
                        ApprovalKind::Credential => (render_dialog_button("primary", "Add a key", &[("step", "add-key"), ("request", &id)])),
                        _ => (render_dialog_button("primary", "Approve", &[("step", "approve"), ("id", &id)])),
                    }
                }
            }
        }
        @if view.view_state.approval_requests().is_empty() { (render_empty_state(view)) }
        @if view.view_state.sessions().iter().any(|session| session.approved) {
            h2 { "Approved sessions" }
            (sessions::render_live_sessions(view.view_state.sessions().iter().filter(|session| session.approved)))
        }
    };
    Screen {
        head: render_heading(
            "Approvals",
            "What your agents are asking for. Nothing is sent until you approve.",
            &html! {},
        ),
        body,
    }
}

/// Renders the kernel-verified identity, then the exact call, then the client's unverified claim.
pub(super) fn render_request_details(request: &ApprovalRequestView) -> Markup {
    let (style, icon) = trust_style(&request.agent);
    let render_fields = |fields: Vec<(&str, String)>| html! { @for (label, value) in fields { dt { (label) } dd { (value) } } };
    html! {
        .requester {
            span.badge.(style) { (icon) }
            div { h2 { (escape_control_chars(&request.agent.signer)) } p { (text::get_approval_title(request.kind)) } }
        }
        dl { (render_fields(text::list_agent_fields(request))) }
        dl.call-details { (render_fields(text::list_call_fields(request))) }
        @if let Some(preview) = &request.preview {
            pre { @for line in preview.split('\n') { (escape_control_chars(line)) "\n" } }
        }
        @if let Some(claim) = &request.agent.claim { dl.claim { dt { "Claims to be" } dd { (escape_control_chars(claim)) } } }
    }
}

fn render_empty_state(view: &View) -> Markup {
    if !view.vault().is_unlocked() {
        let hint = html! {
            p { "No agent can use any key, and none can request approval." }
            @if view.vault() != VaultState::Quarantined {
                (render_dialog_button("primary", "Unlock the vault", &[("step", "unlock")]))
            }
        };
        render_empty_state_panel(Icon::Lock, "The vault is locked", &hint)
    } else if view.metadata.keys.is_empty() {
        let hint = html! {
            p { "Store an API or SSH key here, and your agents can use it without ever holding it." }
            (render_dialog_button("primary", "Add your first key", &[("step", "add-key")]))
        };
        render_empty_state_panel(Icon::Key, "Start with a key", &hint)
    } else {
        render_empty_state_panel(Icon::Inbox, "Nothing is waiting", &sessions::render_start_hint())
    }
}
