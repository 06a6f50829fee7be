//! Display text shared by the command line, the terminal UI and the console.

use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use sealpoint_audit::{AgentIdentity, ApprovalKind, Call, CallRow};
use sealpoint_policy::{ApprovalRequestView, VaultState};
use sealpoint_types::{Channel, Confinement, ScreenState};
use sealpoint_vault::{KeyInfo, PerCall};

pub const UNLOCKED_MESSAGE: &str = "Unlocked.";
pub const LOCKED_MESSAGE: &str = "Locked. No agent can use any key.";
pub const DENIED_MESSAGE: &str = "Denied.";
pub const REVOKED_MESSAGE: &str = "Revoked. Its connections are closed.";
pub const KEY_REMOVAL_WARNING: &str =
    "Its value cannot be recovered, and connections that use it are closed.";

/// Capitalizes `message` and ends it with a period.
pub fn format_sentence(message: impl ToString) -> String {
    let message = message.to_string();
    let (first, rest) = message.split_at(message.ceil_char_boundary(1));
    format!("{}{}.", first.to_uppercase(), rest.trim_end_matches('.'))
}

/// Escapes control and invisible characters, so that untrusted `text` displays literally on one line.
pub fn escape_control_chars(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_visible(c) { escaped.push(c) } else { escaped.extend(c.escape_default()) }
    }
    escaped
}

/// False for control, direction, zero-width and combining characters, and for unusual spaces.
pub fn is_visible(c: char) -> bool {
    c == ' ' || c.is_ascii_graphic() || c.escape_debug().len() == 1
}

/// The local time, with the date unless it is today's.
pub fn format_local_time(time: Timestamp) -> String {
    let local = time.to_zoned_datetime(TimeZone::system());
    local
        .strftime(if local.date() == ZonedDateTime::now().date() { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" })
        .to_string()
}

pub fn describe_vault_state(vault: VaultState) -> String {
    match vault {
        VaultState::Unlocked { until, away: false } => {
            format!("unlocked until {}", format_local_time(until))
        }
        VaultState::Unlocked { until, away: true } => {
            format!("unlocked until {}, even under a locked screen", format_local_time(until))
        }
        VaultState::Locked => "locked".into(),
        VaultState::Quarantined => "quarantined; see `sp audit verify` and `sp audit accept`".into(),
    }
}

pub fn get_screen_label(state: ScreenState) -> &'static str {
    match state {
        ScreenState::Locked => "locked",
        ScreenState::Unlocked => "watched",
        ScreenState::Unwatched => "not being watched",
    }
}

pub fn describe_screen_state(state: ScreenState) -> String {
    format!("screen {}", get_screen_label(state))
}

pub fn get_approval_title(kind: ApprovalKind) -> &'static str {
    match kind {
        ApprovalKind::Session => "A program wants to use your keys",
        ApprovalKind::Call => "Allow this one call?",
        ApprovalKind::Credential => "An agent asks you to add a key",
    }
}

/// Formats `GET host:443/path` or `user@host:22: command`. The result is not escaped.
pub fn format_call(Call { action, target, channel, .. }: &Call) -> String {
    let is_ssh = *channel == Channel::Ssh || !target.contains('/') && target.contains('@');
    if is_ssh { format!("{target}: {action}") } else { format!("{action} {target}") }
}

/// The HTTP or exit status, the signal, or the refusal's code.
pub fn format_call_result(row: &CallRow) -> String {
    let status = || row.status.map(|status| status.to_string());
    row.code.map(|code| code.to_string()).or_else(|| row.signal.clone()).or_else(status).unwrap_or_default()
}

/// Labels for the settings of `key` that differ from the defaults.
pub fn list_key_limits(key: &KeyInfo) -> Vec<&'static str> {
    let limits = [
        (key.read_only, "read-only"),
        (key.per_call == PerCall::Always, "per call"),
        (key.per_call == PerCall::Writes, "per write"),
        (key.bindings.iter().any(|binding| binding.public), "public calls pass"),
        (key.bindings.iter().any(|binding| !binding.origin.tls), "plain HTTP"),
    ];
    limits.into_iter().filter_map(|(applies, name)| applies.then_some(name)).collect()
}

/// The executable, and the script if there is one.
pub fn format_program(agent: &AgentIdentity) -> String {
    let executable = agent.executable.as_deref().unwrap_or("(cannot be read)");
    escape_control_chars(
        &agent.script.as_ref().map_or_else(|| executable.into(), |script| format!("{executable} {script}")),
    )
}

/// Labels and escaped values of an approval request, excluding its signer, preview and stated purpose.
pub fn list_approval_fields(request: &ApprovalRequestView) -> Vec<(&'static str, String)> {
    [list_agent_fields(request), list_call_fields(request)].concat()
}

/// The fields that identify the agent.
pub fn list_agent_fields(request: &ApprovalRequestView) -> Vec<(&'static str, String)> {
    let ApprovalRequestView { agent, call, .. } = request;
    let history = if agent.approved_before {
        "you approved this exact program before"
    } else {
        "never approved before"
    };
    let may_use = request.scope.as_ref().map_or("every key in the vault".into(), |keys| keys.join(", "));
    let is_session = request.kind == ApprovalKind::Session;
    let fields = [
        ("SHA-256", agent.sha256.clone().filter(|_| !agent.signed && is_session)),
        (
            "Program",
            Some(format!("{} (pid {})", agent.executable.as_deref().unwrap_or("cannot be read"), agent.pid)),
        ),
        ("Script", agent.script.clone()),
        ("Started by", Some(agent.chain.join(" < ")).filter(|chain| !chain.is_empty() && is_session)),
        ("Directory", agent.directory.clone()),
        ("Sandbox", Some(describe_confinement(agent.sandbox.unwrap_or_default()).into())),
        ("History", is_session.then(|| history.into())),
        ("Session", Some(format!("{}, through {}", call.session, agent.via))),
        ("May use", is_session.then_some(may_use)),
    ];
    escape_present_fields(fields)
}

pub fn describe_confinement(confinement: Confinement) -> &'static str {
    match confinement {
        Confinement::Namespaces => "namespaces",
        Confinement::Landlock => "landlock (partial: no network capture)",
        Confinement::Seatbelt => "seatbelt",
        Confinement::None => "none: it can read and change all your files",
    }
}

/// The fields that describe the call.
pub fn list_call_fields(request: &ApprovalRequestView) -> Vec<(&'static str, String)> {
    let call = &request.call;
    let fields = [
        ("Key", call.key.clone()),
        ("Target", Some(call.target.clone())),
        ("Action", request.preview.is_none().then(|| call.action.clone())),
        ("WARNING", request.outlives_lock.then(|| "this call creates access that outlives the lock".into())),
        // A separate field, because an agent could scroll a notice in the preview out of view.
        (
            "NOT SHOWN",
            (request.omitted_bytes > 0)
                .then(|| format!("the last {} bytes of what it sends", request.omitted_bytes)),
        ),
    ];
    escape_present_fields(fields)
}

fn escape_present_fields<const N: usize>(
    fields: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    fields.into_iter().filter_map(|(label, value)| Some((label, escape_control_chars(&value?)))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_and_invisible_characters_are_escaped() {
        assert_eq!(
            super::escape_control_chars("a\x1b[2J\r\n\u{202e}\u{200b}\u{9b}\u{2028}é\"\\"),
            r#"a\u{1b}[2J\r\n\u{202e}\u{200b}\u{9b}\u{2028}é"\"#
        );
    }
}
