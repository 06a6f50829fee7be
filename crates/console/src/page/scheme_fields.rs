//! Renders the controls that the auth schemes declare.
//!
//! Each control is in a fieldset with a `data-for` name. The script enables those that the selected kind's
//! `data-needs` lists.

use maud::{Markup, html};
use sealpoint_credentials::{
    Descriptor, OptionKind, SCHEMES, SecretKind, list_option_fields, list_secret_fields,
};
use sealpoint_vault::KeyInfo;

use super::components::{render_checkbox, render_field, render_input, render_secret_input, render_textarea};
use crate::key_form::to_control_name;

/// The `data-needs` value for a scheme. A preset has its own bindings and parameters, and omits those fieldsets.
pub(super) fn list_fieldsets(descriptor: &Descriptor, is_preset: bool) -> String {
    let secrets = descriptor.secret_fields.iter().map(|field| format!("secret:{}", field.name));
    let mut fieldsets: Vec<_> = secrets.collect();
    fieldsets.extend(descriptor.uses_bindings.then(|| "http".into()));
    if !is_preset {
        fieldsets.extend(descriptor.option_fields.iter().map(|field| format!("option:{}", field.name)));
        fieldsets.push(format!("parameter:{}", descriptor.name));
        fieldsets.extend(descriptor.uses_bindings.then(|| "bindings".into()));
    }
    fieldsets.join(" ")
}

/// `keeps_omitted` is for a rotation in which an empty field keeps its stored value.
pub(super) fn render_secret_fields(keeps_omitted: bool) -> Markup {
    html! { @for field in list_secret_fields() {
        @let name = &to_control_name(field.name);
        @let hint = if keeps_omitted { "Leave it empty to keep the stored one." } else if field.required { "" } else { "Optional." };
        fieldset data-for={ "secret:" (field.name) } {
            @match field.kind {
                SecretKind::Text => (render_field(field.label, hint, &render_secret_input(name))),
                SecretKind::Identifier => (render_field(field.label, hint, &render_input(name, "", ""))),
                SecretKind::SshPrivateKey => {
                    (render_field(field.label, "Leave it empty to generate an Ed25519 key.", &render_textarea(name, "", "")))
                    (render_field("Its password, if it has one", "", &render_secret_input("key-passphrase")))
                }
            }
            @if keeps_omitted && !field.required {
                label.check { input type="checkbox" name="clear" value=(field.name); span { "Delete the stored one" } }
            }
        }
    } }
}

/// The scheme's parameter and options, filled from `key`.
pub(super) fn render_option_fields(key: &KeyInfo) -> Markup {
    let (scheme_name, current_parameter) = key.auth().split_once(':').unwrap_or((key.auth(), ""));
    html! {
        @for descriptor in SCHEMES.iter().map(|scheme| scheme.descriptor()) {
            @if let Some(parameter) = &descriptor.parameter {
                @let value = if descriptor.name == scheme_name { current_parameter } else { "" };
                fieldset data-for={ "parameter:" (descriptor.name) } {
                    (render_field(parameter.label, "", &render_input("detail", value, parameter.example)))
                }
            }
        }
        @for (_, field) in list_option_fields() {
            @let (name, text) = (&to_control_name(field.name), key.text_option(field.name).unwrap_or(""));
            fieldset data-for={ "option:" (field.name) } {
                @match field.kind {
                    OptionKind::Text => (render_field(field.label, "", &render_input(name, text, ""))),
                    OptionKind::Url => (render_field(field.label, "", &render_input(name, text, "https://…"))),
                    OptionKind::List => (render_field(field.label, "", &render_input(name, &key.list_option(field.name).join(" "), ""))),
                    OptionKind::Flag => (render_checkbox(name, key.flag_option(field.name), field.label)),
                }
            }
        }
    }
}
