//! The keys and SSH hosts screen. It has no access to secrets.

use std::collections::HashSet;

use maud::{Markup, html};
use sealpoint_client::{
    keys::{PresetUpdate, list_preset_updates},
    text::{escape_control_chars, list_key_limits},
};
use sealpoint_policy::KeyAccess;
use sealpoint_vault::{KeyInfo, SshHost};

use super::{
    components::{Icon, render_dialog_button, render_empty_state_panel, render_heading, render_table},
    view::{Screen, View},
};

pub(super) fn render_screen(view: &View) -> Screen {
    let (keys, hosts) = (&view.metadata.keys, &view.metadata.hosts);
    let render_add_button = |label| render_dialog_button("primary", label, &[("step", "add-key")]);
    let has_ssh_key = keys.iter().any(|key| key.ssh_public.is_some());
    let updates = list_preset_updates(&keys[..]);
    let outdated_names: HashSet<_> = updates.iter().map(PresetUpdate::key_name).collect();
    let body = html! {
        @if keys.is_empty() {
            (render_empty_state_panel(Icon::Key, "No keys yet", &html! {
                p { "Add one here, or take them from your files with " code { "sp import .env" } "." }
                (render_add_button("Add your first key"))
            }))
        } @else {
            (render_table("", &["Key", "Goes only to", "Limits", ""], &html! { @for key in keys { (render_key_row(key, hosts, outdated_names.contains(&*key.name))) } }))
        }
        .heading { h2 { "SSH hosts" } @if has_ssh_key { (render_dialog_button("", "Add a host", &[("step", "add-host")])) } }
        @if hosts.is_empty() {
            (render_empty_state_panel(Icon::Server, "No SSH hosts yet", &html! {
                p { @if has_ssh_key { "Add a host" } @else { "Add an SSH key, and then a host" } " that your agents may log in to with it." }
            }))
        } @else {
            (render_table("", &["Host", "Key", "Pinned to", ""], &html! { @for host in hosts { (render_host_row(host)) } }))
        }
        (view.render_refresh_note())
    };
    let subtitle = "A key goes only to its own hosts. Nothing shows its value again, not even to you.";
    Screen { head: render_heading("Keys and hosts", subtitle, &render_add_button("Add a key")), body }
}

fn render_key_row(key: &KeyInfo, hosts: &[SshHost], has_update: bool) -> Markup {
    let (access, limits) = (KeyAccess::new(key, hosts), list_key_limits(key));
    let summary = [&[access.auth][..], &key.env].concat().join(" · ");
    html! {
        tr {
            td.name { strong { (key.name) } span.sub { (escape_control_chars(&summary)) } }
            td.main.mono { @for host in &access.hosts { div { (escape_control_chars(host)) } } @if access.hosts.is_empty() { span.sub { "no host yet" } } }
            td { .pills { @for limit in limits { span.pill.plain { (limit) } } } }
            td.buttons {
                @if has_update { (render_dialog_button("quiet", "Update", &[("step", "update-key"), ("name", &key.name)])) }
                (render_dialog_button("quiet", "Edit", &[("step", "edit-key"), ("name", &key.name)]))
                (render_dialog_button("quiet", "Rotate", &[("step", "rotate-key"), ("name", &key.name)]))
                (render_dialog_button("quiet danger", "Remove", &[("step", "remove-key"), ("name", &key.name)]))
            }
        }
    }
}

fn render_host_row(host: &SshHost) -> Markup {
    html! {
        tr {
            td.name {
                strong { (host.alias) }
                span.sub { (escape_control_chars(&host.address())) @if let Some(jump) = &host.jump { " through " (jump) } }
            }
            td data-label="Key" { (host.key) }
            td.main.mono {
                @for pin in &host.host_keys { div { (escape_control_chars(pin)) } }
                @for authority in &host.host_cas { div { "authority " (escape_control_chars(authority)) } }
            }
            td.buttons {
                (render_dialog_button("quiet", "Edit", &[("step", "edit-host"), ("name", &host.alias)]))
                (render_dialog_button("quiet danger", "Remove", &[("step", "remove-host"), ("name", &host.alias)]))
            }
        }
    }
}
