//! Renders the form fields that `key_form` parses.

use maud::{Markup, html};
use sealpoint_credentials::{
    SCHEMES, find_scheme,
    presets::{self, Preset},
};
use sealpoint_types::Protocol;
use sealpoint_vault::{Binding, KeyInfo, SshHost};
use serde::Serialize;

use super::{
    components::{
        render_button, render_checkbox, render_field, render_input, render_select, render_textarea,
    },
    scheme_fields::{list_fieldsets, render_option_fields, render_secret_fields},
};
use crate::state::VaultMetadata;

/// `host` prefills the form with the host that an agent requested.
pub(super) fn render_add_key(host: &str) -> Markup {
    let suggested = presets::find_by_host(host).map_or("", |preset| &preset.name);
    let kinds = html! {
        select name="kind" {
            optgroup label="Any service" { @for descriptor in SCHEMES.iter().map(|scheme| scheme.descriptor()) {
                option value=(descriptor.name) data-needs=(list_fieldsets(descriptor, false)) { (descriptor.title) }
            } }
            optgroup label="Presets" { @for preset in presets::list_presets() { (render_preset_option(preset, preset.name == suggested)) } }
        }
    };
    let default_key = KeyInfo::new("");
    html! {
        .pair { (render_field("Name", "", &render_input("name", suggested, "github"))) (render_field("Kind", "", &kinds)) }
        p.note data-note {}
        (render_secret_fields(false))
        (render_binding_fields(&default_key, host))
        (render_limit_fields(&default_key, ""))
        (render_advanced_fields(&default_key))
    }
}

pub(super) fn render_edit_key(key: &KeyInfo) -> Markup {
    let has_plain_http = key.bindings.iter().any(|binding| !binding.origin.tls);
    let format_binding = |binding: &Binding| {
        let scheme = if has_plain_http && binding.origin.tls { "https://" } else { "" };
        let auth_suffix = (binding.auth != key.auth()).then(|| format!("#{}", binding.auth));
        format!("{scheme}{binding}{}", auth_suffix.unwrap_or_default())
    };
    html! {
        (render_base(key))
        (render_fixed_kind(key))
        @if let Some(public) = &key.ssh_public { p.note { "Public key:" } pre { (public) } }
        (render_binding_fields(key, &key.bindings.iter().map(format_binding).collect::<Vec<_>>().join("\n")))
        (render_limit_fields(key, &key.per_call.to_string()))
        (render_advanced_fields(key))
    }
}

pub(super) fn render_rotate_key(key: &KeyInfo) -> Markup {
    let keeps_omitted =
        find_scheme(key.auth()).is_ok_and(|scheme| scheme.descriptor().rotates_fields_separately);
    html! { (render_base(key)) (render_fixed_kind(key)) (render_secret_fields(keeps_omitted)) }
}

pub(super) fn render_host(host: Option<&SshHost>, metadata: &VaultMetadata) -> Markup {
    let text = |accessor: fn(&SshHost) -> String| host.map(accessor).unwrap_or_default();
    let keys =
        metadata.keys.iter().filter(|key| key.protocol == Protocol::Ssh).map(|key| (&key.name, &key.name));
    let other_hosts = metadata
        .hosts
        .iter()
        .filter(|other| Some(*other) != host)
        .map(|other| (&*other.alias, &*other.alias));
    let jump = text(|host| host.jump.clone().unwrap_or_default());
    html! {
        @if let Some(host) = host { (render_base(host)) } @else { (render_field("Alias", "", &render_input("name", "", "staging"))) }
        (render_field("Address", "", &render_input("address", &text(SshHost::address), "deploy@staging.example.com")))
        .pair {
            (render_field("Key", "", &render_select("key", &text(|host| host.key.clone()), keys)))
            (render_field("Jump host", "", &render_select("jump", &jump, [("", "None")].into_iter().chain(other_hosts))))
        }
        (render_field("Host key", "Compare it with `ssh-keygen -lf` on the server: any other key will be refused.",
            &render_textarea("pins", &text(|host| host.host_keys.join("\n")), "SHA256:…")))
        div { (render_button("/probe", "", &html! { "Ask the server" }, &[])) }
        details {
            summary { "Host certificates" }
            (render_field("Trusted authorities", "", &render_textarea("authorities", &text(|host| host.host_cas.join("\n")), "SHA256:…")))
        }
    }
}

fn render_preset_option(preset: &Preset, is_selected: bool) -> Markup {
    let bindings = preset.bindings();
    let scheme = bindings.first().and_then(|binding| find_scheme(&binding.auth).ok());
    let hosts: Vec<_> = bindings.iter().map(Binding::to_string).collect();
    let note =
        format!("It goes only to {}. {}", hosts.join(", "), preset.model_warning("it").unwrap_or_default());
    html! {
        option value={ "preset:" (preset.name) } selected[is_selected]
            data-needs=[scheme.map(|scheme| list_fieldsets(scheme.descriptor(), true))] data-description=(note) {
            (preset.name)
        }
    }
}

/// A hidden control: a stored key's kind cannot change, because its secret is specific to it.
fn render_fixed_kind(key: &KeyInfo) -> Markup {
    html! { select name="kind" hidden {
        @if let Ok(descriptor) = find_scheme(key.auth()).map(|scheme| scheme.descriptor()) {
            option value=(descriptor.name) data-needs=(list_fieldsets(descriptor, false)) {}
        }
    } }
}

pub(super) fn render_preset_update(differences: &[String]) -> Markup {
    html! {
        p { "The preset has been corrected since this key was added. Updating will:" }
        ul { @for difference in differences { li { (difference) input type="hidden" name="difference" value=(difference); } } }
    }
}

/// The entry as this form shows it. Only the fields that differ from it are changed.
fn render_base(entry: &impl Serialize) -> Markup {
    html! { input type="hidden" name="base" value=(serde_json::json!(entry).to_string()); }
}

fn render_binding_fields(key: &KeyInfo, hosts: &str) -> Markup {
    html! {
        fieldset data-for="bindings" {
            (render_field("Hosts", "One a line, as HOST[:PORT][/PATH]. The key goes nowhere else.", &render_textarea("hosts", hosts, "api.github.com")))
            (render_field("Variables", "Where `sp run` puts the key's placeholder.", &render_input("env", &key.env.join(" "), "GITHUB_TOKEN")))
        }
        (render_option_fields(key))
    }
}

/// An empty `per_call` selects the preset's default.
fn render_limit_fields(key: &KeyInfo, per_call: &str) -> Markup {
    let choices = [
        ("", "Once a session; each write too for payments, mail and packages"),
        ("never", "Once for each session"),
        ("writes", "Before each call that could change something"),
        ("always", "Before every call"),
    ];
    html! {
        (render_field("Ask me", "", &render_select("per-call", per_call, choices.into_iter().skip((!per_call.is_empty()).into()))))
        fieldset data-for="http" { (render_checkbox("read-only", key.read_only, "Read-only: refuse whatever could change something")) }
    }
}

fn render_advanced_fields(key: &KeyInfo) -> Markup {
    let any = |predicate: fn(&Binding) -> bool| key.bindings.iter().any(predicate);
    html! {
        fieldset data-for="bindings" { details {
            summary { "More options" }
            (render_checkbox("public", any(|binding| binding.public), "Let requests with no credential go on without the key"))
            (render_checkbox("plain-http", any(|binding| !binding.origin.tls), "Send it without TLS, to a loopback host only"))
            (render_field("Trusted certificates", "PEM, in place of the system's.", &render_textarea("ca", key.ca.as_deref().unwrap_or(""), "")))
        } }
    }
}
