//! The settings screen: unlock methods, the approval PIN and vault settings.

use maud::{Markup, html};
use sealpoint_client::{
    settings::{Setting, list_settings},
    slots,
    text::{escape_control_chars, format_local_time},
};
use sealpoint_vault::Slot;

use super::{
    components::{Icon, render_dialog_button, render_heading},
    view::{Screen, View},
};

pub(super) fn render_screen(view: &View) -> Screen {
    let metadata = &view.metadata;
    let body = html! {
        .heading {
            h2 { "Unlock methods" }
            .actions {
                (render_dialog_button("", "Add a passphrase", &[("step", "add-passphrase")]))
                (render_dialog_button("", "Add a recovery key", &[("step", "add-recovery")]))
                (render_dialog_button("primary", "Add a passkey", &[("step", "create-passkey")]))
            }
        }
        ul.panel.rows { @for slot in &metadata.slots { (render_slot_row(slot, metadata.slots.len() > 1)) } }
        p.footnote {
            "To unlock by touch in the terminal too, run " code { "sp slot add plugin se" } " on a Mac, or give "
            code { "yubikey" } " or " code { "tpm" } "."
        }
        h2 { "Behaviour" }
        ul.panel.rows {
            li {
                div { strong { "Approval PIN" } span.sub { "Approves a request instead of the passphrase. Three wrong ones lock the vault." } }
                code { @if metadata.has_pin { "set" } @else { "none" } }
                @if metadata.has_pin { (render_dialog_button("quiet danger", "Remove", &[("step", "remove-pin")])) }
                (render_dialog_button("quiet", "Change", &[("step", "set-pin")]))
            }
            @for Setting { name, value, title, description, .. } in list_settings(&metadata.settings) {
                li {
                    div { strong { (title) } span.sub { (description) } }
                    code { (escape_control_chars(&value)) }
                    (render_dialog_button("quiet", "Change", &[("step", "set"), ("name", name)]))
                }
            }
        }
        (view.render_refresh_note())
    };
    Screen {
        head: render_heading(
            "Settings",
            "All of this is sealed in the vault, where an agent cannot change it.",
            &html! {},
        ),
        body,
    }
}

fn render_slot_row(slot: &Slot, is_removable: bool) -> Markup {
    let icon = if slot.method.label().is_some() { Icon::Fingerprint } else { Icon::Key };
    html! {
        li {
            span.badge { (icon) }
            div { strong { (slots::format_title(slot)) } span.sub { "ID " (slot.id) ", added " (format_local_time(slot.added)) } }
            @if is_removable { (render_dialog_button("quiet danger", "Remove", &[("step", "remove-slot"), ("id", &slot.id.to_string())])) }
        }
    }
}
