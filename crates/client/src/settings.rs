//! Settings and the approval PIN.

use sealpoint_crypto::Secret;
use sealpoint_ipc::{Error, Result};
use sealpoint_vault::{Change, OnScreenLock, PIN_LENGTH, Settings};
use serde::Serialize;

use crate::change::PreparedChange;

/// Each setting's name, title and description.
const DESCRIPTIONS: [(&str, &str, &str); Settings::NAMES.len()] = [
    (
        "on-screen-lock",
        "When the screen locks",
        "Lock the vault, or let approved agents continue. Sleep always locks.",
    ),
    (
        "auto-lock",
        "Lock after",
        "How long an unlock lasts, such as 30m or 8h. It counts from the next unlock.",
    ),
    (
        "approval-wait",
        "Wait for approval",
        "How long a call waits for you before it is told to retry. The approval request stays pending.",
    ),
    ("upstream-proxy", "Upstream proxy", "An http:// proxy for the gateway's own connections, or none."),
    ("no-proxy", "Hosts without the proxy", "Hosts to connect to directly, comma-separated, or none."),
];

/// A setting as it is displayed.
#[derive(Serialize)]
pub struct Setting {
    pub name: &'static str,
    pub value: String,
    #[serde(skip)]
    pub title: &'static str,
    #[serde(skip)]
    pub description: &'static str,
    /// Whether `value` omits a password, and so must not be saved again.
    #[serde(skip)]
    pub is_redacted: bool,
}

pub fn list_settings(settings: &Settings) -> Vec<Setting> {
    let has_proxy_password = settings.upstream_proxy.as_deref().is_some_and(|url| url.contains('@'));
    let build_setting = |(name, title, description)| Setting {
        name,
        value: settings.get(name).expect("every described setting exists"),
        title,
        description,
        is_redacted: name == "upstream-proxy" && has_proxy_password,
    };
    DESCRIPTIONS.map(build_setting).into()
}

pub fn find_setting(settings: &Settings, name: &str) -> Result<Setting> {
    let setting = list_settings(settings).into_iter().find(|setting| setting.name == name);
    setting.ok_or_else(|| Error::failed(format!("there is no setting {name:?}")))
}

/// `base` is the [`Setting::value`] that the operator saw. Also returns the setting with its new value.
pub fn prepare_set(name: &str, base: &str, value: &str) -> Result<(PreparedChange, Setting)> {
    let mut settings = Settings::default();
    settings.set(name, value)?;
    let setting = find_setting(&settings, name)?;
    let effective_from = if name == "auto-lock" { ", from the next unlock" } else { "" };
    let message = format!("{name} is now {}{effective_from}.", setting.value);
    let change = Change::EditSetting { name: name.into(), base: base.into(), value: value.into() };
    Ok((PreparedChange { change, message }, setting))
}

pub fn prepare_set_on_screen_lock(base: &Settings, value: OnScreenLock) -> Result<PreparedChange> {
    Ok(prepare_set("on-screen-lock", &base.on_screen_lock.to_string(), &value.to_string())?.0)
}

/// The label of a prompt for a new PIN.
pub fn format_pin_label() -> String {
    format!("New PIN ({} to {} characters)", PIN_LENGTH.start(), PIN_LENGTH.end())
}

pub fn prepare_set_pin(pin: Secret) -> Result<PreparedChange> {
    sealpoint_vault::validate_pin(&pin)?;
    let message = "The approval PIN is set. Three incorrect attempts lock the vault.".into();
    Ok(PreparedChange { change: Change::SetPin(Some(pin)), message })
}

pub fn prepare_remove_pin() -> PreparedChange {
    PreparedChange { change: Change::SetPin(None), message: "The approval PIN is removed.".into() }
}
