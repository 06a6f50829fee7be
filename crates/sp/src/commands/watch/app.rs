//! Terminal UI state and key bindings.

use std::collections::HashSet;

use anyhow::Result;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use sealpoint_authenticators::plugin;
use sealpoint_client::{
    Error, OperatorClient, StateDirectory, StateSubscriber,
    approvals::{self, ApprovalOutcome},
    text,
};
use sealpoint_console::DesktopNotifier;
use sealpoint_crypto::Secret;
use sealpoint_policy::{ApprovalRequestView, SessionView, UnlockOptions, VaultState};
use sealpoint_types::Id;
use sealpoint_vault::SealedVault;
use tokio::sync::watch;

use super::feed::{self, ViewState};
use crate::output::format_sentence;

const MAX_INPUT_BYTES: usize = 1024;
const SCROLL_STEP: usize = 5;

pub(super) struct App {
    state_directory: StateDirectory,
    feed: watch::Receiver<ViewState>,
    /// The connection used for PIN approvals.
    subscriber: Option<StateSubscriber>,
    pub(super) view_state: ViewState,
    /// The plugin that is used when Enter is pressed on empty input, if the vault has one.
    pub(super) plugin: Option<String>,
    /// `Passphrase`, or `Recovery key` if the vault has no passphrase.
    pub(super) secret_label: &'static str,
    pub(super) notifier: DesktopNotifier,
    selected_request_id: Option<Id>,
    selected_session_id: Option<Id>,
    pub(super) scroll: usize,
    pub(super) auth_prompt: Option<AuthPrompt>,
    /// Set when `a` is pressed with no pending request, so that a passphrase typed next does not trigger shortcuts.
    pub(super) is_discarding_input: bool,
    /// The result of the last action.
    pub(super) notice: Option<Result<String, String>>,
}

/// An authentication prompt. It stays open until submitted or cancelled, so that input never triggers shortcuts.
pub(super) struct AuthPrompt {
    pub(super) action: PendingAction,
    pub(super) input: String,
}

pub(super) enum PendingAction {
    /// A copy of the request from when the prompt opened, so that another request cannot replace it.
    Approve(Box<ApprovalRequestView>),
    /// Subscribe to a gateway that another process started.
    Subscribe,
    Unlock {
        resumable_sessions: Vec<SessionView>,
        selected_ids: HashSet<Id>,
        cursor: usize,
    },
}

pub(super) enum Transition {
    Continue,
    Quit,
    AddKey(Box<OperatorClient>, String),
    /// Authenticate with a plugin, outside raw mode because it may prompt.
    UsePlugin(PendingAction),
}

impl App {
    pub(super) fn new(state_directory: StateDirectory) -> Self {
        let feed = watch::channel(ViewState::default()).1;
        Self {
            notifier: DesktopNotifier::new(state_directory.clone(), None),
            plugin: None,
            secret_label: "Passphrase",
            state_directory,
            feed,
            subscriber: None,
            view_state: ViewState::default(),
            selected_request_id: None,
            selected_session_id: None,
            scroll: 0,
            auth_prompt: None,
            is_discarding_input: false,
            notice: None,
        }
    }

    pub(super) async fn attach(&mut self, operator: &OperatorClient) -> Result<()> {
        self.feed = feed::spawn_feed(
            self.state_directory.clone(),
            operator.subscribe().await?,
            operator.create_log_reader(),
        )
        .await?;
        self.feed.mark_changed();
        self.view_state = self.feed.borrow().clone();
        self.subscriber = operator.subscribe().await?;
        let sealed_vault = SealedVault::read(&self.state_directory.vault_path())?;
        self.plugin = plugin::list_slots(&sealed_vault).first().and_then(|slot| slot.method.label());
        self.secret_label = sealed_vault.secret_label();
        Ok(())
    }

    /// Waits for a state change, and returns whether it contains a new approval request.
    pub(super) async fn wait_for_update(&mut self) -> bool {
        if self.feed.changed().await.is_err() {
            return std::future::pending().await;
        }
        let known_ids: HashSet<_> = self.approval_requests().iter().map(|request| request.id).collect();
        self.view_state = self.feed.borrow_and_update().clone();
        if !self.approval_requests().iter().any(|request| Some(request.id) == self.selected_request_id) {
            (self.selected_request_id, self.scroll) =
                (self.approval_requests().first().map(|request| request.id), 0);
            // A success notice would appear to refer to the newly selected request.
            self.notice.take_if(|notice| notice.is_ok() && self.selected_request_id.is_some());
        }
        self.notifier.update_notifications(
            self.view_state.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.approval_requests),
        );
        self.approval_requests().iter().any(|request| !known_ids.contains(&request.id))
    }

    pub(super) fn vault_state(&self) -> Option<VaultState> {
        self.view_state
            .snapshot
            .as_ref()
            .map(|snapshot| snapshot.vault)
            .or(self.view_state.external_vault_state)
    }

    pub(super) fn is_unlocked_elsewhere(&self) -> bool {
        self.view_state.external_vault_state.is_some_and(VaultState::is_unlocked)
    }

    pub(super) fn approval_requests(&self) -> &[ApprovalRequestView] {
        self.view_state.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.approval_requests)
    }

    pub(super) fn sessions(&self) -> &[SessionView] {
        self.view_state.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.sessions)
    }

    pub(super) fn selected_request(&self) -> Option<&ApprovalRequestView> {
        match &self.auth_prompt {
            Some(AuthPrompt { action: PendingAction::Approve(request), .. }) => Some(request),
            _ => self.approval_requests().iter().find(|request| Some(request.id) == self.selected_request_id),
        }
    }

    pub(super) fn selected_session(&self) -> Option<&SessionView> {
        self.sessions()
            .iter()
            .find(|session| Some(session.id) == self.selected_session_id)
            .or(self.sessions().first())
    }

    pub(super) fn accepts_pin(&self, request: &ApprovalRequestView) -> bool {
        self.view_state.snapshot.as_ref().is_some_and(|snapshot| approvals::accepts_pin(snapshot, request))
    }

    pub(super) fn set_notice(&mut self, result: Result<String>) {
        self.notice = Some(result.map_err(format_sentence));
    }

    pub(super) async fn handle_key(&mut self, key: KeyEvent) -> Transition {
        self.notice = None;
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Transition::Quit,
            // Locking must also work while a prompt is open.
            KeyCode::Char('l') if key.modifiers.contains(KeyModifiers::CONTROL) => self.lock().await,
            KeyCode::PageDown => self.scroll += SCROLL_STEP,
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(SCROLL_STEP),
            code if self.is_discarding_input => {
                self.is_discarding_input = !matches!(code, KeyCode::Enter | KeyCode::Esc)
            }
            _ if self.auth_prompt.is_some() => return self.handle_prompt_key(key).await,
            KeyCode::Char('q') => return Transition::Quit,
            KeyCode::Char('l') => self.lock().await,
            KeyCode::Char('a') if let Some(request) = self.selected_request() => {
                self.open_prompt(PendingAction::Approve(request.clone().into()))
            }
            KeyCode::Char('a') => self.is_discarding_input = true,
            KeyCode::Char('u') if self.is_unlocked_elsewhere() => self.open_prompt(PendingAction::Subscribe),
            KeyCode::Char('u') => {
                let resumable_sessions = self
                    .view_state
                    .snapshot
                    .as_ref()
                    .map(|snapshot| snapshot.resumable_sessions.clone())
                    .unwrap_or_default();
                self.open_prompt(PendingAction::Unlock {
                    resumable_sessions,
                    selected_ids: HashSet::new(),
                    cursor: 0,
                });
            }
            KeyCode::Char('d') if let Some(request) = self.selected_request() => {
                let denied = sealpoint_client::deny(&self.state_directory, request.id).await;
                self.set_notice(denied.map(|()| text::DENIED_MESSAGE.into()).map_err(Into::into));
            }
            KeyCode::Char('r') if let Some(session) = self.selected_session() => {
                let revoked = sealpoint_client::revoke(&self.state_directory, session.id)
                    .await
                    .map(|()| text::REVOKED_MESSAGE.into());
                self.set_notice(revoked.map_err(Into::into));
            }
            KeyCode::Tab | KeyCode::Right | KeyCode::Left => {
                let ids: Vec<_> = self.approval_requests().iter().map(|request| request.id).collect();
                (self.selected_request_id, self.scroll) =
                    (find_adjacent_id(&ids, self.selected_request_id, key.code != KeyCode::Left), 0);
            }
            KeyCode::Down | KeyCode::Up => {
                let ids: Vec<_> = self.sessions().iter().map(|session| session.id).collect();
                self.selected_session_id = find_adjacent_id(
                    &ids,
                    self.selected_session().map(|session| session.id),
                    key.code == KeyCode::Down,
                );
            }
            _ => {}
        }
        Transition::Continue
    }

    fn open_prompt(&mut self, action: PendingAction) {
        self.auth_prompt = Some(AuthPrompt { action, input: String::new() });
    }

    async fn lock(&mut self) {
        let locked = sealpoint_client::lock(&self.state_directory).await;
        self.set_notice(locked.map(|_| text::LOCKED_MESSAGE.into()).map_err(Into::into));
    }

    async fn handle_prompt_key(&mut self, key: KeyEvent) -> Transition {
        let Some(AuthPrompt { action, input }) = &mut self.auth_prompt else { return Transition::Continue };
        match (key.code, action) {
            (KeyCode::Esc, _) => self.auth_prompt = None,
            (KeyCode::Backspace, _) => drop(input.pop()),
            (KeyCode::Char('u'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => input.clear(),
            (KeyCode::Char(c), _) if input.len() < MAX_INPUT_BYTES => input.push(c),
            // Injected keystrokes must not change the selection once passphrase entry has begun.
            (KeyCode::Tab, PendingAction::Unlock { resumable_sessions, selected_ids, cursor })
                if input.is_empty() =>
            {
                if let Some(session) = resumable_sessions.get(*cursor)
                    && !selected_ids.remove(&session.id)
                {
                    selected_ids.insert(session.id);
                }
            }
            (KeyCode::Down, PendingAction::Unlock { resumable_sessions, cursor, .. }) => {
                *cursor = (*cursor + 1).min(resumable_sessions.len().saturating_sub(1))
            }
            (KeyCode::Up, PendingAction::Unlock { cursor, .. }) => *cursor = cursor.saturating_sub(1),
            (KeyCode::Enter, _) if !input.is_empty() => return self.submit_prompt().await,
            (KeyCode::Enter, _) if self.plugin.is_some() => {
                return self
                    .auth_prompt
                    .take()
                    .map_or(Transition::Continue, |auth_prompt| Transition::UsePlugin(auth_prompt.action));
            }
            _ => {}
        }
        Transition::Continue
    }

    async fn submit_prompt(&mut self) -> Transition {
        let Some(AuthPrompt { action, input }) = self.auth_prompt.take() else { return Transition::Continue };
        let secret = Secret::from_trimmed(&input);
        let result = match &action {
            PendingAction::Approve(request)
                if self.accepts_pin(request) && approvals::has_pin_length(&secret) =>
            {
                self.approve_with_pin(request, secret).await
            }
            action => match OperatorClient::open(&self.state_directory, &secret) {
                Ok(operator) => self.perform_action(action, operator).await,
                Err(error) => Err(error.into()),
            },
        };
        let is_wrong_secret = result.as_ref().is_err_and(|error| {
            error
                .downcast_ref::<Error>()
                .is_some_and(|error| error.code == Some(sealpoint_types::RefusalCode::NotOperator))
        });
        // Reopen the prompt, because the operator may already be retyping.
        self.auth_prompt = is_wrong_secret.then_some(AuthPrompt { action, input: String::new() });
        self.handle_result(result)
    }

    async fn approve_with_pin(&mut self, request: &ApprovalRequestView, pin: Secret) -> Result<Transition> {
        self.subscriber.as_mut().ok_or_else(Error::not_running)?.approve_with_pin(request.id, pin).await?;
        self.set_notice(Ok(approvals::describe_approval(request)));
        Ok(Transition::Continue)
    }

    /// Consumes `operator`, so that each action requires its own authentication.
    pub(super) async fn perform_action(
        &mut self,
        action: &PendingAction,
        operator: OperatorClient,
    ) -> Result<Transition> {
        let message = match action {
            PendingAction::Approve(request) => match operator.respond_to_request(request.id).await? {
                ApprovalOutcome::Approved { message } => message,
                ApprovalOutcome::KeyRequired { host } => {
                    return Ok(Transition::AddKey(operator.into(), host));
                }
            },
            PendingAction::Subscribe => self.attach(&operator).await.map(|()| "Watching again.".into())?,
            PendingAction::Unlock { selected_ids, .. } => {
                let away = matches!(self.vault_state(), Some(VaultState::Unlocked { away: true, .. }));
                operator
                    .unlock(UnlockOptions {
                        duration: None,
                        away,
                        resume_sessions: selected_ids.iter().copied().collect(),
                    })
                    .await?;
                self.attach(&operator).await.map(|()| text::UNLOCKED_MESSAGE.into())?
            }
        };
        self.set_notice(Ok(message));
        Ok(Transition::Continue)
    }

    pub(super) fn handle_result(&mut self, result: Result<Transition>) -> Transition {
        result.map_err(|error| self.set_notice(Err(error))).unwrap_or(Transition::Continue)
    }
}

fn find_adjacent_id(ids: &[Id], current: Option<Id>, forward: bool) -> Option<Id> {
    let index = ids.iter().position(|id| Some(*id) == current)?;
    ids.get((index + if forward { 1 } else { ids.len() - 1 }) % ids.len()).copied()
}
