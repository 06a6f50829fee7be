//! `sp watch`: a full-screen terminal UI for the vault state, approval requests, sessions and activity.
//!
//! An agent can inject keystrokes, so the UI retains no authentication. Each action that widens access requires
//! the passphrase, a hardware key or, for an approval request, the PIN.

mod app;
mod draw;
mod feed;

use std::{collections::HashSet, time::Duration};

use anyhow::{Context as _, Result, ensure};
use app::{App, PendingAction, Transition};
use crossterm::event::{Event, EventStream, KeyEventKind};
use futures_util::StreamExt;
use ratatui::DefaultTerminal;
use sealpoint_client::{Error, OperatorClient};
use sealpoint_vault::SealedVault;

use super::{approvals, key};
use crate::{context::Context, output, plugin_auth};

pub(crate) async fn run(context: &Context, operator: OperatorClient) -> Result<()> {
    if context.json {
        return stream_requests(context, operator).await;
    }
    ensure!(
        context.is_interactive(),
        "`sp watch` needs a terminal. Without one, use `sp watch --json`, or `sp pending` and `sp approve`"
    );
    let state_directory = context.find_state_directory()?;
    let mut app = App::new(state_directory.clone());
    app.attach(&operator).await?;
    drop(operator);
    loop {
        let next = run_event_loop(&mut ratatui::try_init()?, &mut app).await;
        ratatui::restore();
        let next = match next? {
            Transition::UsePlugin(action) => {
                let result = authenticate_with_plugin(context, &mut app, &action).await;
                app.handle_result(result)
            }
            next => next,
        };
        match next {
            Transition::Quit => break,
            Transition::AddKey(operator, host) => {
                app.set_notice(
                    key::add_key_interactively(&operator, Some(&host))
                        .await
                        .map(|()| "Added the key.".into()),
                );
            }
            Transition::Continue | Transition::UsePlugin(_) => {}
        }
    }
    app.notifier.close().await;
    if sealpoint_client::get_status(&state_directory).await?.is_some_and(|status| status.vault.is_unlocked())
    {
        output::print_line(
            "The vault is still unlocked. `sp lock` locks it, and `sp watch` reopens this view.",
        );
    }
    Ok(())
}

/// Prints the action first, because the hardware prompt does not identify it.
async fn authenticate_with_plugin(
    context: &Context,
    app: &mut App,
    action: &PendingAction,
) -> Result<Transition> {
    match action {
        PendingAction::Approve(request) => approvals::print_request(context, request),
        PendingAction::Subscribe => output::print_line("Watching the gateway that was started elsewhere."),
        PendingAction::Unlock { selected_ids, .. } => output::print_line(&format!(
            "Unlocking, and approving {} resumable sessions.",
            selected_ids.len()
        )),
    }
    let state_directory = context.find_state_directory()?;
    let operator =
        plugin_auth::authenticate(&state_directory, &SealedVault::read(&state_directory.vault_path())?, None)
            .context("the plugin unlock method was removed")??;
    app.perform_action(action, operator).await
}

async fn run_event_loop(terminal: &mut DefaultTerminal, app: &mut App) -> Result<Transition> {
    let (mut events, mut redraw_timer) = (EventStream::new(), tokio::time::interval(Duration::from_secs(1)));
    loop {
        terminal.draw(|frame| draw::draw(frame, app))?;
        tokio::select! {
            event = events.next() => match event.transpose()? {
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => match app.handle_key(key).await {
                    Transition::Continue => {}
                    next => return Ok(next),
                },
                Some(_) => {}
                None => return Ok(Transition::Quit),
            },
            has_new_request = app.wait_for_update() => if has_new_request {
                crossterm::execute!(std::io::stdout(), crossterm::style::Print('\x07'))?;
            },
            _ = redraw_timer.tick() => {}
        }
    }
}

async fn stream_requests(context: &Context, operator: OperatorClient) -> Result<()> {
    let mut subscriber = operator.subscribe().await?.ok_or_else(Error::not_running)?;
    drop(operator);
    let (mut update, mut printed_ids) = (subscriber.get_state().await?, HashSet::new());
    loop {
        update
            .snapshot
            .approval_requests
            .iter()
            .filter(|request| !printed_ids.contains(&request.id))
            .for_each(|request| approvals::print_request(context, request));
        printed_ids = update.snapshot.approval_requests.iter().map(|request| request.id).collect();
        update = subscriber.wait_for_update().await?;
    }
}
