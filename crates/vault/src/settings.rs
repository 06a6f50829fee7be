//! Settings that affect safety. They are stored in the vault, so that an agent cannot edit them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, require};

const MAX_DURATION: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub on_screen_lock: OnScreenLock,
    pub auto_lock: Duration,
    pub approval_wait: Duration,
    /// An `http://` proxy for the gateway's own connections.
    pub upstream_proxy: Option<String>,
    /// Hosts that bypass `upstream_proxy`, in the syntax of `NO_PROXY`.
    pub no_proxy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum OnScreenLock {
    Lock,
    Continue,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            on_screen_lock: OnScreenLock::Lock,
            auto_lock: Duration::from_hours(8),
            approval_wait: Duration::from_secs(45),
            upstream_proxy: None,
            no_proxy: None,
        }
    }
}

impl Settings {
    pub const NAMES: [&str; 5] =
        ["on-screen-lock", "auto-lock", "approval-wait", "upstream-proxy", "no-proxy"];

    /// The value for display, with a proxy's credentials redacted.
    pub fn get(&self, name: &str) -> Result<String> {
        let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".into());
        Ok(match name {
            "on-screen-lock" => self.on_screen_lock.to_string(),
            "auto-lock" => format_duration(self.auto_lock),
            "approval-wait" => format_duration(self.approval_wait),
            "upstream-proxy" => {
                or_none(self.upstream_proxy.as_deref().map(|url| match url.rsplit_once('@') {
                    Some((_, address)) => format!("http://***@{address}"),
                    None => url.into(),
                }))
            }
            "no-proxy" => or_none(self.no_proxy.clone()),
            _ => return Err(unknown_setting_error(name)),
        })
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let value = value.trim();
        let optional = Some(value).filter(|value| !value.is_empty() && !value.eq_ignore_ascii_case("none"));
        match name {
            "on-screen-lock" => {
                self.on_screen_lock = value.parse().map_err(|_| {
                    Error::Invalid(format!("on-screen-lock is `lock` or `continue`, not {value:?}"))
                })?;
            }
            "auto-lock" => self.auto_lock = parse_duration(value)?,
            "approval-wait" => self.approval_wait = parse_duration(value)?,
            "upstream-proxy" => self.upstream_proxy = optional.map(parse_proxy_url).transpose()?,
            "no-proxy" => self.no_proxy = optional.map(String::from),
            _ => return Err(unknown_setting_error(name)),
        }
        Ok(())
    }
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    text.trim()
        .to_ascii_lowercase()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .ok()
        .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
        .ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a time of up to 30 days, such as 45s, 30m or 8h"))
        })
}

pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

fn parse_proxy_url(text: &str) -> Result<String> {
    require!(
        url::Url::parse(text).is_ok_and(|url| url.scheme() == "http" && url.has_host()),
        "upstream-proxy is an http:// URL, such as http://proxy.example.com:3128, or `none`"
    );
    Ok(text.into())
}

fn unknown_setting_error(name: &str) -> Error {
    Error::Invalid(format!("there is no setting {name:?}. The settings are {}", Settings::NAMES.join(", ")))
}
