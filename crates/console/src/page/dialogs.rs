//! Dialogs for operations that require authentication: a description above the authentication controls.

use maud::{Markup, html};
use sealpoint_authenticators::plugin;
use sealpoint_client::{
    Error, Result,
    approvals::{format_secret_label, get_requested_host},
    settings::{self, Setting},
    slots,
    text::{KEY_REMOVAL_WARNING, escape_control_chars},
};
use sealpoint_crypto::Secret;
use sealpoint_policy::{UnlockOptions, VaultState};
use sealpoint_vault::{SealedVault, UnlockMethod, format_duration};

use super::{
    approvals,
    components::{
        FormFields, Icon, render_agent, render_checkbox, render_field, render_input, render_lock_button,
        render_secret_input, render_select,
    },
    key_fields,
    view::View,
};
use crate::{ceremonies::Ticket, form::Form};

/// Renders the dialog for the operation that `form` names.
pub(crate) fn render_operation_dialog(
    view: &View,
    sealed: &SealedVault,
    unlock_options: &UnlockOptions,
    form: &Form,
) -> Result<Markup> {
    let (step, name, metadata) = (form.get_text("step"), form.get_text("name"), &view.metadata);
    let render_paragraph = |text: &str| html! { p { (text) } };
    let render_confirmed_input = |label: &str| html! { (render_field(label, "", &render_secret_input("new"))) (render_field("Again", "", &render_secret_input("again"))) };
    let (title, submit_label, content) = match step {
        "refresh" => (
            "Read the vault again".into(),
            "Continue",
            render_paragraph("This changes nothing, and leaves a locked vault locked."),
        ),
        "unlock" if view.vault().is_unlocked() => {
            ("Stay unlocked".into(), "Extend", render_unlock_fields(view, unlock_options))
        }
        "unlock" => ("Unlock the vault".into(), "Unlock", render_unlock_fields(view, unlock_options)),
        "approve" => (
            "Approve this request".into(),
            "Approve",
            approvals::render_request_details(view.view_state.find_approval_request(form.parse("id")?)?),
        ),
        "accept" => (
            "Leave quarantine".into(),
            "Accept",
            render_paragraph(
                "The log and the vault disagree: one of them was modified, truncated or rolled back. Check your keys and \
             hosts, and the chain in Activity. Accepting is recorded, and lets you unlock again.",
            ),
        ),
        "add-key" => {
            let request = form
                .parse_optional("request")?
                .map(|id| view.view_state.find_approval_request(id))
                .transpose()?;
            (
                "Add a key".into(),
                "Add",
                key_fields::render_add_key(request.and_then(get_requested_host).unwrap_or_default()),
            )
        }
        "edit-key" => (format!("Edit {name}"), "Save", key_fields::render_edit_key(metadata.find_key(name)?)),
        "update-key" => {
            let update = sealpoint_client::keys::find_preset_update(name, &metadata.keys[..])?;
            (
                format!("Update {name} from its preset?"),
                "Update",
                key_fields::render_preset_update(&update.differences),
            )
        }
        "rotate-key" => {
            (format!("Rotate {name}"), "Rotate", key_fields::render_rotate_key(metadata.find_key(name)?))
        }
        "remove-key" => (format!("Remove {name}?"), "Remove", render_paragraph(KEY_REMOVAL_WARNING)),
        "add-host" => ("Add an SSH host".into(), "Add", key_fields::render_host(None, metadata)),
        "edit-host" => (
            format!("Edit {name}"),
            "Save",
            key_fields::render_host(Some(metadata.find_host(name)?), metadata),
        ),
        "remove-host" => (
            format!("Remove {name}?"),
            "Remove",
            render_paragraph("Agents can no longer log in there. Its key stays."),
        ),
        "set" => {
            let setting = settings::find_setting(&metadata.settings, name)?;
            let content = html! {
                input type="hidden" name="base" value=(setting.value);
                (render_field("Value", setting.description, &render_setting_control(&setting)))
            };
            (setting.title.into(), "Save", content)
        }
        "set-pin" => {
            ("Set the approval PIN".into(), "Save", render_confirmed_input(&settings::format_pin_label()))
        }
        "remove-pin" => (
            "Remove the approval PIN?".into(),
            "Remove",
            render_paragraph("Approvals will require full authentication."),
        ),
        "add-passphrase" => {
            ("Add a passphrase".into(), "Add", render_confirmed_input("Four or more unrelated words"))
        }
        "add-recovery" => (
            "Add a recovery key".into(),
            "Add",
            render_paragraph("It is shown once. Have somewhere off this machine to keep it."),
        ),
        "create-passkey" => return Ok(render_passkey_creation()),
        "remove-slot" => {
            ("Remove this unlock method?".into(), "Remove", render_slot_removal(view, form.get_text("id"))?)
        }
        _ => return Err(Error::failed("the console has no such operation. Reload the page")),
    };
    let hidden_fields = [("step", step), ("name", name), ("id", form.get_text("id"))];
    let accepts_pin = step == "approve" && view.view_state.accepts_pin(form.parse("id")?);
    // The script fills in and shows the confirmation.
    let content = html! {
        (content)
        @if matches!(step, "rotate-key" | "edit-host" | "remove-slot") {
            label.check.loss.warn hidden { input type="checkbox" name="confirmed-loss"; span {} }
        }
    };
    Ok(render_dialog(
        &title,
        &render_operation_form(
            &hidden_fields,
            &content,
            &render_authentication(sealed, submit_label, accepts_pin, true),
        ),
    ))
}

/// Renders the login page, which is all that an unauthenticated page shows.
pub(super) fn render_login(
    sealed: &SealedVault,
    vault: VaultState,
    unlock_options: &UnlockOptions,
) -> Markup {
    let (locked, has_options) = (vault == VaultState::Locked, *unlock_options != UnlockOptions::default());
    let (step, title, submit_label) = match vault {
        VaultState::Locked => ("unlock", "Unlock your vault", "Unlock"),
        VaultState::Unlocked { .. } if has_options => ("unlock", "Stay unlocked", "Extend"),
        _ => ("refresh", "Open the console", "Open"),
    };
    let content =
        html! { @if has_options && step == "unlock" { (render_unlock_options(unlock_options, "")) } };
    let controls = html! {
        (render_authentication(sealed, submit_label, false, false))
        @if locked { (render_checkbox("view-only", false, "View only, and keep it locked")) }
    };
    html! {
        section.login {
            img src="/icon.svg" alt="" width="56" height="56";
            h1 { (title) }
            p { "An agent can open this page too, so it shows nothing until you authenticate." }
            (render_operation_form(&[("step", step)], &content, &controls))
        }
    }
}

pub(crate) fn render_passkey_confirmation(sealed: &SealedVault, ticket: Ticket) -> Markup {
    let content = html! { p { "The new passkey works. To add it to the vault, authenticate with an existing unlock method." } };
    let hidden_fields = [("step", "add-passkey"), ("ticket", &ticket.to_string())];
    render_dialog(
        "Add the passkey",
        &render_operation_form(&hidden_fields, &content, &render_authentication(sealed, "Add", false, true)),
    )
}

pub(crate) fn render_recovery_key(key: &Secret) -> Markup {
    render_copyable_text("Your recovery key, shown only now", slots::RECOVERY_KEY_HINT, key.expose())
}

pub(crate) fn render_public_key(public: &str) -> Markup {
    render_copyable_text("Public key", "Put this line in ~/.ssh/authorized_keys on each server.", public)
}

fn render_dialog(title: &str, content: &Markup) -> Markup {
    // A modal dialog covers the page's Lock button, so it needs its own.
    html! { .top { h2 #dialog-title { (escape_control_chars(title)) } (render_lock_button()) } (content) }
}

fn render_operation_form(hidden_fields: FormFields, content: &Markup, controls: &Markup) -> Markup {
    html! {
        form data-step novalidate {
            @for (name, value) in hidden_fields.iter().filter(|(_, value)| !value.is_empty()) {
                input type="hidden" name=(name) value=(value);
            }
            .content { (content) }
            .authentication { (controls) }
        }
    }
}

/// The secret input has no `name`, so its value is never part of the form data or its digest.
fn render_authentication(
    sealed: &SealedVault,
    submit_label: &str,
    accepts_pin: bool,
    can_cancel: bool,
) -> Markup {
    let has_passkey = sealed.slots().any(|slot| matches!(slot.method, UnlockMethod::Passkey { .. }));
    let (plugins, secret_label) = (plugin::list_slots(sealed), sealed.secret_label());
    let label = format_secret_label(secret_label, accepts_pin);
    let has_hardware = has_passkey || !plugins.is_empty();
    html! {
        p.error role="alert" {}
        @if has_passkey {
            button.primary.authenticator type="button" data-auth-method="passkey" { (Icon::Fingerprint) (submit_label) " with a passkey" }
        }
        @for slot in &plugins {
            button.authenticator.primary[!has_passkey] type="button" data-auth-method="plugin" data-slot=(slot.id) {
                (Icon::Fingerprint) (submit_label) " with " (escape_control_chars(&slot.method.label().unwrap_or_default()))
            }
        }
        .secret-entry {
            (render_field(&label, "", &html! { input type="password" data-secret autocomplete="off"; }))
            button.primary[!has_hardware] { (submit_label) }
            @if can_cancel { (render_cancel_button("Cancel")) }
        }
        @if !plugins.is_empty() { small { "If the hardware has a PIN, type that here before you press its button." } }
    }
}

fn render_cancel_button(label: &str) -> Markup {
    html! { button type="button" data-close { (label) } }
}

fn render_copyable_text(title: &str, hint: &str, text: &str) -> Markup {
    render_dialog(
        title,
        &html! { .content { p { (hint) } pre.copyable { (text) } } .authentication { .secret-entry { (render_cancel_button("Done")) } } },
    )
}

fn render_passkey_creation() -> Markup {
    let content = html! {
        form data-enrol novalidate {
            .content {
                p { "Unlock and approve with Touch ID, Windows Hello or a security key. It asks twice: to make the passkey, and to try it." }
                (render_field("Name", "To tell it from your others.", &render_input("name", "This computer", "")))
            }
            .authentication {
                p.error role="alert" {}
                .secret-entry { button.primary { (Icon::Fingerprint) "Make the passkey" } (render_cancel_button("Cancel")) }
            }
        }
    };
    render_dialog("Add a passkey", &content)
}

fn render_unlock_fields(view: &View, unlock_options: &UnlockOptions) -> Markup {
    let resumable_sessions =
        view.view_state.snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.resumable_sessions);
    let away = unlock_options.away || matches!(view.vault(), VaultState::Unlocked { away: true, .. });
    html! {
        @if !resumable_sessions.is_empty() {
            fieldset {
                legend { "Still running from before the lock. Select those to approve again:" }
                @for session in resumable_sessions {
                    label.check.boxed { input type="checkbox" name="resume-session" value=(session.id); span { (render_agent(&session.agent)) } }
                }
            }
        }
        (render_unlock_options(&UnlockOptions { away, ..unlock_options.clone() }, &format_duration(view.metadata.settings.auto_lock)))
    }
}

fn render_unlock_options(unlock_options: &UnlockOptions, default_duration: &str) -> Markup {
    html! {
        (render_field("Lock again after", "", &render_input("for", &unlock_options.duration.map(format_duration).unwrap_or_default(), default_duration)))
        (render_checkbox("away", unlock_options.away, "Let approved agents go on while the screen is locked"))
    }
}

fn render_slot_removal(view: &View, id: &str) -> Result<Markup> {
    let stored = &view.metadata.slots;
    Ok(html! {
        p { strong { (slots::format_removal_question(slots::find_slot(stored, id)?, stored)) } }
        p { "Authenticate with one that stays. The vault gets a new data key, and every open console must authenticate again." }
    })
}

fn render_setting_control(Setting { name, value, is_redacted, .. }: &Setting) -> Markup {
    match *name {
        "on-screen-lock" => render_select(
            "value",
            value,
            [("lock", "Lock the vault"), ("continue", "Let approved agents continue")],
        ),
        _ if *is_redacted => render_input("value", "", value),
        _ => render_input("value", value, ""),
    }
}
