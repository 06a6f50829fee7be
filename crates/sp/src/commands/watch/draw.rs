//! Renders the terminal UI. Text from agents and targets is escaped and wrapped behind a gutter, so that it cannot
//! imitate a field of an approval request.

use jiff::{SignedDuration, Timestamp};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Padding, Paragraph, Row, Table, TableState, Wrap},
};
use sealpoint_audit::{AgentIdentity, ApprovalKind, CallRow, Outcome};
use sealpoint_client::text::{self, escape_control_chars, format_call_result, format_local_time};
use sealpoint_policy::{ApprovalRequestView, VaultState};
use sealpoint_vault::format_duration;
use unicode_width::UnicodeWidthChar;

use super::app::{App, AuthPrompt, PendingAction};

const LABEL_WIDTH: usize = 13;
const AUTO_LOCK_WARNING_THRESHOLD: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn draw(frame: &mut Frame, app: &mut App) {
    let width = usize::from(frame.area().width.saturating_sub(4));
    let request = app.selected_request().map(|request| build_request_lines(request, width));
    let prompt_panel = match &app.auth_prompt {
        Some(auth_prompt) => Some(("Authenticate", build_prompt_lines(app, auth_prompt))),
        None => app
            .is_discarding_input
            .then(|| ("No approval request was pending", vec!["Press Enter to continue.".into()])),
    };
    let prompt_height = prompt_panel.as_ref().map_or(0, |(_, lines)| lines.len() as u16 + 2);
    let [header, body, auth_prompt, notice, footer] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(prompt_height),
        Constraint::Length(app.notice.is_some().into()),
        Constraint::Length(1),
    ])
    .areas(frame.area());
    let top_height = request.as_ref().map_or(5, |lines| lines.len().min(500) as u16 + 2).min(body.height);
    let remaining = body.height - top_height;
    let sessions_height =
        if remaining < 4 { 0 } else { (app.sessions().len().clamp(1, 6) as u16 + 3).min(remaining) };
    let [request_area, sessions, activity] = Layout::vertical([
        Constraint::Length(top_height),
        Constraint::Length(sessions_height),
        Constraint::Fill(1),
    ])
    .areas(body);

    frame.render_widget(build_header_line(app), header);
    match request {
        Some(lines) => draw_request(frame, request_area, app, lines),
        None => frame.render_widget(
            Paragraph::new(get_hint(app)).wrap(Wrap { trim: true }).block(build_panel("Approval requests")),
            request_area,
        ),
    }
    draw_sessions(frame, sessions, app);
    if activity.height >= 3 {
        draw_activity(frame, activity, app);
    }
    if let Some((title, lines)) = prompt_panel {
        frame.render_widget(
            Paragraph::new(lines).block(build_panel(title).border_style(Color::Cyan)),
            auth_prompt,
        );
    }
    if let Some(result) = &app.notice {
        let (Ok(text) | Err(text)) = result;
        frame.render_widget(
            Line::from(format!(" {}", escape_control_chars(text))).fg(if result.is_ok() {
                Color::Green
            } else {
                Color::Red
            }),
            notice,
        );
    }
    frame.render_widget(build_shortcut_line(app), footer);
}

fn build_header_line(app: &App) -> Line<'static> {
    let badge = |text: &str, color| format!(" {text} ").black().bg(color).bold();
    let mut spans = vec![" Sealpoint ".bold()];
    match app.vault_state() {
        None => spans.extend([badge("LOCKED", Color::Yellow), "  the gateway is stopped".into()]),
        Some(VaultState::Locked) => {
            spans.extend([badge("LOCKED", Color::Yellow), "  no agent can use any key".into()])
        }
        Some(VaultState::Quarantined) => spans.push(badge("QUARANTINED", Color::Red)),
        Some(VaultState::Unlocked { until, away }) => {
            let remaining = until.duration_since(Timestamp::now());
            spans.push(badge(if away { "UNLOCKED, AWAY" } else { "UNLOCKED" }, Color::Green));
            spans.push(match remaining <= AUTO_LOCK_WARNING_THRESHOLD {
                true => format!(
                    "  locks in {:#}: u extends it",
                    SignedDuration::from_secs(remaining.as_secs().max(0))
                )
                .yellow()
                .bold(),
                false => format!("  until {}", format_local_time(until)).into(),
            });
        }
    }
    spans.extend(
        app.view_state
            .snapshot
            .as_ref()
            .map(|snapshot| format!("  · {}", text::describe_screen_state(snapshot.screen)).dim()),
    );
    spans.into()
}

fn get_hint(app: &App) -> &'static str {
    match app.vault_state() {
        Some(VaultState::Quarantined) => {
            "The log and the vault disagree. Inspect with `sp audit verify`; continue with `sp audit accept`."
        }
        None | Some(VaultState::Locked) => {
            "Agents cannot request approval while the vault is locked. Press u to unlock."
        }
        _ if app.is_unlocked_elsewhere() => {
            "The gateway was started elsewhere. Press u to see its approval requests."
        }
        _ if app.view_state.calls.is_empty() => {
            "Nothing is waiting. In another terminal, add keys with `sp import .env` or `sp key add`, and connect an agent with `sp setup` or `sp run -- CMD`. Its first call asks here."
        }
        _ => {
            "Nothing is waiting. In another terminal, start your agent with `sp run -- CMD`, or give it the MCP server `sp mcp`. Its first call asks here."
        }
    }
}

fn draw_request(frame: &mut Frame, area: Rect, app: &mut App, lines: Vec<Line<'static>>) {
    let overflow_line_count = lines.len().saturating_sub(usize::from(area.height.saturating_sub(2)));
    app.scroll = app.scroll.min(overflow_line_count);
    let Some(request) = app.selected_request() else { return };
    let position_label = match app.approval_requests().iter().position(|other| other.id == request.id) {
        Some(index) => format!(" {} · {} of {} ", request.id, index + 1, app.approval_requests().len()),
        None => " no longer pending ".into(),
    };
    let mut block = build_panel(text::get_approval_title(request.kind))
        .border_style(Color::Yellow)
        .title(Line::from(position_label).right_aligned());
    if overflow_line_count > app.scroll {
        block = block.title_bottom(
            format!(" {} more lines: PgDn ", overflow_line_count - app.scroll).black().on_yellow(),
        );
    }
    frame.render_widget(
        Paragraph::new(lines.into_iter().skip(app.scroll).collect::<Vec<_>>()).block(block),
        area,
    );
}

fn build_request_lines(request: &ApprovalRequestView, width: usize) -> Vec<Line<'static>> {
    let build_field = |label: &str, value: &str, style: Style| {
        let segments = wrap_text(value, width.saturating_sub(LABEL_WIDTH)).into_iter().enumerate();
        let lines = segments.map(|(index, segment)| {
            Line::from(vec![
                format!("{:LABEL_WIDTH$}", if index == 0 { label } else { "" }).dim(),
                Span::styled(segment, style),
            ])
        });
        lines.collect::<Vec<_>>()
    };
    let mut lines = build_field(
        "Signer",
        &escape_control_chars(&request.agent.signer),
        get_signer_style(&request.agent).bold(),
    );
    lines.extend(
        text::list_approval_fields(request)
            .iter()
            .flat_map(|(label, value)| build_field(label, value, Style::new())),
    );
    let preview = request
        .preview
        .iter()
        .flat_map(|preview| preview.split('\n'))
        .flat_map(|line| wrap_text(&escape_control_chars(line), width.saturating_sub(2)));
    lines.extend(preview.map(|segment| Line::from(vec!["│ ".dim(), segment.cyan()])));
    lines.extend(
        request
            .agent
            .claim
            .iter()
            .flat_map(|claim| build_field("Claims to be", &escape_control_chars(claim), Style::new().dim())),
    );
    lines
}

fn build_prompt_lines(app: &App, auth_prompt: &AuthPrompt) -> Vec<Line<'static>> {
    let accepts_pin =
        matches!(&auth_prompt.action, PendingAction::Approve(request) if app.accepts_pin(request));
    let secret_label = sealpoint_client::approvals::format_secret_label(app.secret_label, accepts_pin);
    let (mut lines, purpose) = match &auth_prompt.action {
        PendingAction::Approve(request) if request.kind == ApprovalKind::Credential => {
            (Vec::new(), "add this key".into())
        }
        PendingAction::Approve(_) => (Vec::new(), "approve the request above".into()),
        PendingAction::Subscribe => (Vec::new(), "see approval requests".into()),
        PendingAction::Unlock { resumable_sessions, selected_ids, cursor } => {
            let rows = resumable_sessions.iter().enumerate().map(|(index, session)| {
                let (agent, checkbox) =
                    (&session.agent, if selected_ids.contains(&session.id) { 'x' } else { ' ' });
                let row = Line::from(format!(
                    "[{checkbox}] {}  {} (pid {})",
                    escape_control_chars(&agent.signer),
                    text::format_program(agent),
                    agent.pid
                ));
                if index == *cursor { row.reversed() } else { row }
            });
            let heading = (!resumable_sessions.is_empty())
                .then(|| Line::from("Still running from before the lock. Tab selects one to approve again:"));
            let purpose = match &app.view_state.snapshot {
                Some(snapshot) if snapshot.vault.is_unlocked() => {
                    format!("stay unlocked for {}", format_duration(snapshot.auto_lock))
                }
                _ => "unlock".into(),
            };
            (heading.into_iter().chain(rows).collect(), purpose)
        }
    };
    lines.extend(
        app.plugin
            .iter()
            .map(|name| Line::from(format!("Press Enter to use {}, or type:", escape_control_chars(name)))),
    );
    // A fixed-width mask hides the input length from screen capture.
    lines.push(Line::from(vec![
        format!("{secret_label}, to {purpose}: ").bold(),
        if auth_prompt.input.is_empty() { "▏" } else { "••••••▏" }.into(),
    ]));
    lines
}

fn draw_sessions(frame: &mut Frame, area: Rect, app: &App) {
    if app.sessions().is_empty() {
        let text = if app.is_unlocked_elsewhere() {
            "Not shown without authentication."
        } else {
            "No agent is connected."
        };
        return frame.render_widget(Paragraph::new(text.dim()).block(build_panel("Sessions")), area);
    }
    let rows = app.sessions().iter().map(|session| {
        let (agent, state) =
            (&session.agent, if session.approved { "approved".green() } else { "pending".yellow() });
        Row::new([
            session.id.to_string().into(),
            state,
            Span::styled(escape_control_chars(&agent.signer), get_signer_style(agent)),
            agent.pid.to_string().into(),
            text::format_program(agent).into(),
        ])
    });
    let widths = [
        Constraint::Length(10),
        Constraint::Length(8),
        Constraint::Fill(2),
        Constraint::Length(7),
        Constraint::Fill(3),
    ];
    let table = Table::new(rows, widths)
        .header(Row::new(["ID", "STATE", "SIGNER", "PID", "PROGRAM"]).dim())
        .highlight_symbol("› ");
    let selected = app.sessions().iter().position(|session| Some(session) == app.selected_session());
    frame.render_stateful_widget(
        table.block(build_panel("Sessions")),
        area,
        &mut TableState::new().with_selected(selected),
    );
}

fn draw_activity(frame: &mut Frame, area: Rect, app: &App) {
    let mut block = build_panel("Activity");
    if let Some(read_error) = &app.view_state.log_error {
        block = block.title_bottom(
            format!(" Part of the log cannot be read: {} ", escape_control_chars(read_error)).red(),
        );
    }
    if app.view_state.calls.is_empty() {
        return frame.render_widget(Paragraph::new("No calls yet.".dim()).block(block), area);
    }
    let row = |row: &CallRow| {
        let outcome = match row.outcome {
            Outcome::Done => "done".green(),
            Outcome::Anonymous => "anonymous".yellow(),
            _ if row.is_open() => "open".yellow(),
            outcome => outcome.as_str().red(),
        };
        let (key, call) = (
            escape_control_chars(row.call.key.as_deref().unwrap_or("-")),
            escape_control_chars(&text::format_call(&row.call)),
        );
        Row::new([
            format_local_time(row.time).into(),
            key.into(),
            outcome,
            escape_control_chars(&format_call_result(row)).into(),
            call.into(),
        ])
    };
    let compute_column_width = |cell: fn(&CallRow) -> usize, min_width| {
        Constraint::Length(
            app.view_state.calls.iter().map(cell).max().unwrap_or(0).clamp(min_width, 20) as u16
        )
    };
    let widths = [
        compute_column_width(|row| format_local_time(row.time).len(), 4),
        compute_column_width(|row| row.call.key.as_ref().map_or(0, String::len), 3),
        compute_column_width(|row| row.outcome.as_str().len(), 7),
        compute_column_width(|row| format_call_result(row).len(), 6),
        Constraint::Fill(1),
    ];
    let table = Table::new(app.view_state.calls.iter().map(row), widths).column_spacing(2);
    frame.render_widget(
        table.header(Row::new(["TIME", "KEY", "OUTCOME", "RESULT", "CALL"]).dim()).block(block),
        area,
    );
}

fn build_shortcut_line(app: &App) -> Line<'static> {
    let is_prompting = app.auth_prompt.is_some() || app.is_discarding_input;
    let unlocked = app.vault_state().is_some_and(VaultState::is_unlocked);
    let unlock_label = match unlocked {
        true if app.is_unlocked_elsewhere() => "watch",
        true => "extend",
        false => "unlock",
    };
    let shortcuts = [
        ("Enter", "confirm", is_prompting),
        ("Esc", "cancel", is_prompting),
        ("Ctrl-L", "lock", is_prompting && unlocked),
        ("a", "approve", !is_prompting && app.selected_request().is_some()),
        ("d", "deny", !is_prompting && app.selected_request().is_some()),
        ("Tab", "next request", !is_prompting && app.approval_requests().len() > 1),
        ("↑↓", "select", !is_prompting && app.sessions().len() > 1),
        ("r", "revoke", !is_prompting && app.selected_session().is_some()),
        ("l", "lock", !is_prompting && unlocked),
        ("u", unlock_label, !is_prompting),
        ("q", "quit", !is_prompting),
    ];
    shortcuts
        .into_iter()
        .filter(|(_, _, is_visible)| *is_visible)
        .flat_map(|(key, description, _)| [format!(" {key}").bold(), format!(" {description} ").dim()])
        .collect()
}

fn build_panel(title: &str) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .padding(Padding::horizontal(1))
        .title(format!(" {title} ").bold())
}

fn get_signer_style(agent: &AgentIdentity) -> Style {
    match agent {
        AgentIdentity { signed: true, .. } => Style::new().green(),
        AgentIdentity { executable: None, .. } => Style::new().white().on_red(),
        _ => Style::new().yellow(),
    }
}

/// Wraps at character boundaries, preserving all whitespace.
fn wrap_text(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut line_width) = (Vec::new(), String::new(), 0);
    for c in text.chars() {
        let char_width = c.width().unwrap_or(1);
        if line_width + char_width > width.max(2) {
            lines.push(std::mem::take(&mut line));
            line_width = 0;
        }
        line.push(c);
        line_width += char_width;
    }
    lines.push(line);
    lines
}
