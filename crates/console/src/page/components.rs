//! Reusable HTML components.

use maud::{Markup, Render, html};
use sealpoint_audit::{AgentIdentity, Outcome};
use sealpoint_client::text::{self, escape_control_chars};

#[derive(Clone, Copy)]
pub(super) enum Icon {
    Inbox,
    Terminal,
    Pulse,
    Key,
    Sliders,
    Lock,
    Verified,
    Warning,
    Fingerprint,
    Server,
}

/// The form fields that a button submits.
pub(super) type FormFields<'a> = &'a [(&'a str, &'a str)];

pub(super) fn render_heading(title: &str, subtitle: &str, actions: &Markup) -> Markup {
    html! { .heading { div { h1 { (title) } p { (subtitle) } } .actions { (actions) } } }
}

/// An empty state with a suggested next action.
pub(super) fn render_empty_state_panel(icon: Icon, title: &str, hint: &Markup) -> Markup {
    html! { .empty { span.badge { (icon) } p.title { (title) } (hint) } }
}

pub(super) fn render_banner(style: &str, message: &str, action: &Markup) -> Markup {
    html! { .banner.(style) { (Icon::Warning) p { (message) } (action) } }
}

/// A button that opens the dialog of an authenticated operation.
pub(super) fn render_dialog_button(class: &str, label: &str, fields: FormFields) -> Markup {
    render_button("/dialog", class, &html! { (label) }, fields)
}

/// A button that denies or revokes without authentication.
pub(super) fn render_restrict_button(label: &str, step: &str, id: &str) -> Markup {
    render_button("/restrict", "danger", &html! { (label) }, &[("step", step), ("id", id)])
}

pub(super) fn render_lock_button() -> Markup {
    render_button("/restrict", "", &html! { (Icon::Lock) "Lock" }, &[("step", "lock")])
}

pub(super) fn render_button(path: &str, class: &str, label: &Markup, fields: FormFields) -> Markup {
    html! { button type="button" class=(class) data-post=(path) data-form=(serde_json::json!(fields)) { (label) } }
}

/// The program's code signer, coloured by trust level.
pub(super) fn render_signer(agent: &AgentIdentity) -> Markup {
    let (style, icon) = trust_style(agent);
    html! { span.signer { span.mark.(style) { (icon) } strong { (escape_control_chars(&agent.signer)) } } }
}

pub(super) fn trust_style(agent: &AgentIdentity) -> (&'static str, Icon) {
    match agent {
        AgentIdentity { signed: true, .. } => ("good", Icon::Verified),
        AgentIdentity { executable: None, .. } => ("bad", Icon::Warning),
        _ => ("warn", Icon::Warning),
    }
}

pub(super) fn render_agent(agent: &AgentIdentity) -> Markup {
    html! { (render_signer(agent)) span.sub.mono { (text::format_program(agent)) " (pid " (agent.pid) ")" } }
}

/// An empty heading marks the actions column.
pub(super) fn render_table(class: &str, headings: &[&str], rows: &Markup) -> Markup {
    html! {
        table class=(class) {
            thead { tr { @for heading in headings {
                th scope="col" { @if heading.is_empty() { span.visually-hidden { "Actions" } } @else { (heading) } }
            } } }
            tbody { (rows) }
        }
    }
}

pub(super) fn render_field(label: &str, hint: &str, control: &Markup) -> Markup {
    html! { label.field { span { (label) } (control) @if !hint.is_empty() { small { (render_inline_code(hint)) } } } }
}

/// Renders text between backticks as `<code>`.
fn render_inline_code(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(super) fn render_input(name: &str, value: &str, example: &str) -> Markup {
    html! { input name=(name) value=(value) placeholder=(example) autocomplete="off" spellcheck="false" autocapitalize="off"; }
}

/// The server never prefills this input.
pub(super) fn render_secret_input(name: &str) -> Markup {
    html! { input type="password" name=(name) autocomplete="off"; }
}

pub(super) fn render_textarea(name: &str, value: &str, example: &str) -> Markup {
    let rows = value.lines().count().clamp(2, 6);
    html! { textarea name=(name) rows=(rows) placeholder=(example) autocomplete="off" spellcheck="false" { (value) } }
}

/// `choices` yields `(value, label)` pairs.
pub(super) fn render_select<V: AsRef<str>>(
    name: &str,
    selected_value: &str,
    choices: impl IntoIterator<Item = (V, V)>,
) -> Markup {
    html! {
        select name=(name) { @for (value, label) in choices {
            option value=(value.as_ref()) selected[value.as_ref() == selected_value] { (label.as_ref()) }
        } }
    }
}

pub(super) fn render_checkbox(name: &str, is_checked: bool, label: &str) -> Markup {
    html! { label.check { input type="checkbox" name=(name) checked[is_checked]; span { (label) } } }
}

pub(super) fn outcome_style(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Done => "good",
        Outcome::Refused => "bad",
        Outcome::Anonymous | Outcome::Failed | Outcome::Unknown => "warn",
    }
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let path = match self {
            Self::Inbox => "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
            Self::Terminal => "M3 5h18v14H3zM7 10l3 2.5L7 15M13 15h4",
            Self::Pulse => "M3 12h4l3-7 4 14 3-7h4",
            Self::Key => "M12 15.5a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0zM11 12l9-8M16 7.5l3 3",
            Self::Sliders => "M4 7h9M17 7h3M4 17h3M11 17h9M13 4.5h4v5h-4zM7 14.5h4v5H7z",
            Self::Lock => "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
            Self::Verified => "M12 3l8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
            Self::Warning => "M12 4l9.5 16h-19zM12 10v4.5M12 17.2v.1",
            Self::Fingerprint => {
                "M4 9.5a8.5 8.5 0 0 1 16 0M6 18c1-2 1.2-4 1.2-6a4.8 4.8 0 0 1 9.6 0c0 3-.3 5.5-1.3 \
                 8.5M12 12c0 3.5-.6 6-2 8.5M20.3 13.5c0 1.3-.1 2.4-.4 3.5M3.7 13v1.5"
            }
            Self::Server => "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.1M8 16.5h.1",
        };
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(path) {} } }
    }
}
