//! Renders the console's HTML. maud escapes all values; control characters in untrusted text are escaped too.
//!
//! The page is a static shell with regions, which the script replaces when their HTML changes.

mod activity;
mod approvals;
mod components;
pub(crate) mod dialogs;
mod key_fields;
mod keys;
mod scheme_fields;
mod sessions;
mod settings;
mod timeline;
mod view;

use components::{Icon, render_banner, render_dialog_button, render_lock_button};
use maud::{DOCTYPE, Markup, html};
use sealpoint_client::{
    Result, Status,
    text::{self, escape_control_chars, format_local_time, format_sentence},
};
use sealpoint_policy::{UnlockOptions, VaultState};
use sealpoint_vault::SealedVault;
use serde_json::{Value, json};
use view::Screen;
pub(crate) use view::View;

use crate::form::Form;

const SCREENS: [(&str, &str, Icon); 5] = [
    ("approvals", "Approvals", Icon::Inbox),
    ("sessions", "Sessions", Icon::Terminal),
    ("activity", "Activity", Icon::Pulse),
    ("keys", "Keys and hosts", Icon::Key),
    ("settings", "Settings", Icon::Sliders),
];

/// Static HTML that contains no vault data.
pub(crate) fn render_shell() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "Sealpoint" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script type="module" src="/console.js" {}
            }
            body {
                header {
                    .bar {
                        a.brand href="#approvals" { img src="/icon.svg" alt="" width="26" height="26"; span { "Sealpoint" } }
                        #state {}
                    }
                }
                nav #nav aria-label="Screens" {}
                main {
                    noscript { p { "The console needs JavaScript." } }
                    p #offline .banner.bad role="alert" hidden {
                        "This page is out of date: " code { "sp console" } " does not respond. "
                        code { "sp lock" } " still locks the vault."
                    }
                    #banner {}
                    #head {}
                    #body {}
                }
                dialog #dialog aria-labelledby="dialog-title" {}
                p #toast role="status" {}
            }
        }
    }
}

/// Regions for an unauthenticated page: only data from `sp status` and the vault's unencrypted header.
pub(crate) fn render_login(
    status: Option<Status>,
    sealed: Result<SealedVault>,
    unlock_options: &UnlockOptions,
) -> Value {
    let vault = status.map_or(VaultState::Locked, |status| status.vault);
    let body = match sealed {
        Ok(sealed) => dialogs::render_login(&sealed, vault, unlock_options),
        Err(error) => {
            html! { section.login { h1 { "No vault to open" } p { (format_sentence(escape_control_chars(&error.message))) } } }
        }
    };
    let state = html! { (render_state_pill(vault)) (render_lock_button()) };
    json!({"state": state.0, "nav": "", "banner": "", "head": "", "body": body.0})
}

impl View {
    /// May block on reading the log. Older log pages are immutable, so they are omitted if `is_refresh`.
    pub(crate) fn render_regions(&self, form: &Form, is_refresh: bool) -> Value {
        let render_frame = |name| json!({"state": self.render_state().0, "nav": self.render_nav(name).0, "banner": self.render_banners(name).0});
        let (name, Screen { head, body }) = match form.get_text("screen") {
            name @ "sessions" => (name, sessions::render_screen(self)),
            name @ "activity" if is_refresh && form.get_non_empty("before").is_some() => {
                return render_frame(name);
            }
            name @ "activity" => (name, activity::render_screen(self, form)),
            name @ "keys" => (name, keys::render_screen(self)),
            name @ "settings" => (name, settings::render_screen(self)),
            _ => ("approvals", approvals::render_screen(self)),
        };
        let mut regions = render_frame(name);
        (regions["head"], regions["body"]) = (head.0.into(), body.0.into());
        regions
    }

    fn render_state(&self) -> Markup {
        html! {
            @if let Some((VaultState::Unlocked { until, away }, screen)) = self.state {
                span.detail {
                    "Locks at " (format_local_time(until)) " · "
                    @if away { "even under a locked screen" } @else { (text::describe_screen_state(screen)) }
                }
            }
            (render_state_pill(self.vault()))
            @match self.vault() {
                VaultState::Unlocked { .. } => (render_dialog_button("quiet", "Extend", &[("step", "unlock")])),
                VaultState::Locked => (render_dialog_button("primary", "Unlock", &[("step", "unlock")])),
                VaultState::Quarantined => {}
            }
            (render_lock_button())
        }
    }

    fn render_nav(&self, current: &str) -> Markup {
        let pending_count = self.view_state.approval_requests().len();
        html! {
            @for (name, label, icon) in SCREENS {
                a id={ "to-" (name) } href={ "#" (name) } aria-current=[(name == current).then_some("page")] {
                    (icon) span { (label) }
                    @if name == "approvals" && pending_count > 0 { span.count { (pending_count) } }
                }
            }
        }
    }

    fn render_banners(&self, current: &str) -> Markup {
        html! {
            @if self.vault() == VaultState::Quarantined || self.metadata.quarantine.is_some() {
                @let reason = self.metadata.quarantine.as_deref().unwrap_or("the log and the vault disagree");
                (render_banner("bad", &format!("The vault is quarantined: {}.", escape_control_chars(reason)),
                    &render_dialog_button("", "Review", &[("step", "accept")])))
            }
            @if self.state.is_some() && self.view_state.snapshot.is_none() {
                (render_banner("warn", "The gateway was started elsewhere, so approval requests and sessions are not shown here yet.",
                    &render_dialog_button("", "Connect", &[("step", "refresh")])))
            }
            @if current != "approvals" && let Some(request) = self.view_state.approval_requests().first() {
                (render_banner("warn", &format!("Waiting for you: {}", escape_control_chars(&request.agent.signer)),
                    &html! { a.button href="#approvals" { "Review" } }))
            }
        }
    }
}

fn render_state_pill(vault: VaultState) -> Markup {
    let (style, label) = match vault {
        VaultState::Unlocked { .. } => ("good", "Unlocked"),
        VaultState::Locked => ("plain", "Locked"),
        VaultState::Quarantined => ("bad", "Quarantined"),
    };
    html! { span #vault-state .pill.dot.(style) { (label) } }
}
