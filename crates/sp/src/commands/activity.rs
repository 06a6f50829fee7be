//! `sp sessions` and `sp activity`.

use std::cell::Cell;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use sealpoint_audit::{ActivityFilter, CallRow, Outcome, Record, SessionRow};
use sealpoint_client::{
    activity::{AuditLog, CallFollower, parse_time, read_calls},
    text::{self, format_call_result, format_local_time},
};
use sealpoint_types::Id;

use crate::{
    context::Context,
    output::{self, Table},
};

const PAGE_SIZE: usize = 50;
const HEADINGS: [&str; 7] = ["TIME", "SESSION", "KEY", "OUTCOME", "RESULT", "TARGET", "ACTION"];

#[derive(clap::Args)]
pub(crate) struct SessionsArgs {
    /// Ended sessions too
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub(crate) struct ActivityArgs {
    /// Show every call, not only the latest 50
    #[arg(long)]
    all: bool,
    /// Keep printing calls as they complete
    #[arg(long, short)]
    follow: bool,
    /// Only this session's calls
    #[arg(long, value_name = "ID")]
    session: Option<Id>,
    /// Only calls with this key
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only calls that were done, refused, anonymous (sent without a key), failed or unknown
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Start time: an age (2h), a local date or time (2027-01-05T09:00), or a time with a UTC offset
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// End time, in the same formats
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

/// Reports the parts of the log that cannot be read.
#[derive(Default)]
pub(crate) struct ReadErrors {
    has_error: Cell<bool>,
}

impl ReadErrors {
    /// Yields the valid records, and prints a warning for each error.
    pub(crate) fn skip_invalid(
        &self,
        records: impl Iterator<Item = sealpoint_audit::Result<Record>>,
    ) -> impl Iterator<Item = Record> {
        let report_error = |error: &sealpoint_audit::Error| {
            self.has_error.set(true);
            output::print_warning(&format!("Skipped part of the log: {error}"));
        };
        records.filter_map(move |record| record.inspect_err(report_error).ok())
    }

    pub(crate) fn ensure_empty(&self) -> Result<()> {
        ensure!(
            !self.has_error.get(),
            "part of the log cannot be trusted, so this output is incomplete. See `sp audit verify`"
        );
        Ok(())
    }
}

pub(crate) async fn list_sessions(context: &Context, args: &SessionsArgs) -> Result<()> {
    let (log, errors) = (AuditLog::open(context.authenticate()?).await?, ReadErrors::default());
    let rows = log.list_sessions(errors.skip_invalid(log.reader.read_newest_first()), args.all);
    let format_row = |row: &SessionRow| {
        let reason = row.end_reason.map(|reason| reason.to_string()).unwrap_or_default();
        let (id, agent) = (row.id.to_string(), &row.agent);
        [
            id,
            format_local_time(row.started),
            row.state.to_string(),
            reason,
            row.calls.to_string(),
            agent.signer.clone(),
            agent.pid.to_string(),
            agent.sandbox.unwrap_or_default().to_string(),
            text::format_program(agent),
        ]
    };
    let hint = if args.all {
        "There have been no sessions."
    } else {
        "No session is live. `--all` shows ended ones."
    };
    output::print_list(
        context.json,
        &rows,
        ["ID", "STARTED", "STATE", "REASON", "CALLS", "SIGNER", "PID", "SANDBOX", "PROGRAM"],
        format_row,
        hint,
    );
    errors.ensure_empty()
}

pub(crate) async fn list_calls(context: &Context, args: &ActivityArgs) -> Result<()> {
    let (log, errors) = (AuditLog::open(context.authenticate()?).await?, ReadErrors::default());
    let filter = ActivityFilter {
        session: args.session,
        key: args.key.clone(),
        outcome: args.outcome,
        since: args.since,
        until: args.until,
    };
    let max_rows = if args.all { usize::MAX } else { PAGE_SIZE };
    let mut listing = read_calls(errors.skip_invalid(log.reader.read_newest_first()), &filter, max_rows);
    listing.rows.reverse();
    let (rows, suppressed_count) = (&listing.rows, listing.suppressed_count);

    let mut table = Table::new(HEADINGS);
    let mut print = |rows: &[CallRow]| {
        if context.json {
            rows.iter().for_each(output::print_json)
        } else {
            table.print(rows.iter().map(format_row))
        }
    };
    print(rows);
    if suppressed_count > 0 {
        output::print_warning(&format!(
            "{suppressed_count} more refusals exceeded the logging rate limit, and were only counted."
        ));
    }
    match (context.json || args.follow, rows.is_empty()) {
        (false, true) if filter != ActivityFilter::default() => output::print_line("No call matches."),
        (false, true) => {
            output::print_line("No calls to show. An agent's calls through `sp run` or `sp mcp` appear here.")
        }
        _ if listing.has_more && !args.follow => {
            output::print_warning("These are the latest 50. `--all` shows every call.")
        }
        _ => {}
    }
    if !args.follow {
        return errors.ensure_empty();
    }
    let mut follower = CallFollower::new(log, listing, filter)?;
    loop {
        print(&follower.wait_for_calls().await?);
    }
}

fn format_row(row: &CallRow) -> [String; 7] {
    let (call, key) = (row.call.clone(), row.call.key.clone().unwrap_or_else(|| "-".into()));
    [
        format_local_time(row.time),
        call.session.to_string(),
        key,
        row.outcome.to_string(),
        format_call_result(row),
        call.target,
        call.action,
    ]
}
