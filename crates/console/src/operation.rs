//! Operations that require authentication: parsed from a form, then executed.

use maud::Markup;
use sealpoint_client::{
    Error, OperatorClient, PreparedChange, Result,
    approvals::{self, ApprovalOutcome},
    hosts, keys, settings, slots, text,
};
use sealpoint_crypto::Secret;
use sealpoint_policy::UnlockOptions;
use sealpoint_types::Id;
use sealpoint_vault::{Change, check_passphrase_strength, parse_duration};

use crate::{
    app::{App, AuthenticationInput, unauthenticated_error},
    ceremonies::Ticket,
    form::Form,
    key_form,
    page::dialogs,
    state::VaultMetadata,
};

pub(crate) enum Operation {
    /// Reloads the vault metadata and the log without changing either.
    Refresh,
    Unlock(UnlockOptions),
    Approve(Id),
    AcceptQuarantine,
    Change(PreparedChange),
    EditKey {
        name: String,
        change: Option<Change>,
    },
    AddPassphrase(Secret),
    AddRecoveryKey,
    AddPasskey(Ticket),
}

#[derive(Default)]
pub(crate) struct OperationResult {
    pub(crate) notice: String,
    /// The dialog to show next.
    pub(crate) dialog: Option<Markup>,
    /// The page's new read token.
    pub(crate) token: Option<String>,
}

impl Operation {
    /// Validates `form` before authentication is attempted. `metadata` is `None` for an unauthenticated page.
    pub(crate) fn parse(form: &Form, metadata: Option<&VaultMetadata>) -> Result<Self> {
        let name = form.get_text("name");
        Ok(match (form.get_text("step"), metadata) {
            ("refresh", _) => Self::Refresh,
            ("unlock", _) if form.is_checked("view-only") => Self::Refresh,
            ("unlock", _) => Self::Unlock(UnlockOptions {
                duration: form.get_non_empty("for").map(parse_duration).transpose()?,
                away: form.is_checked("away"),
                resume_sessions: form
                    .get_all("resume-session")
                    .map(|id| id.parse().map_err(Error::failed))
                    .collect::<Result<_>>()?,
            }),
            (_, None) => return Err(unauthenticated_error()),
            ("approve", _) => Self::Approve(form.parse("id")?),
            ("accept", _) => Self::AcceptQuarantine,
            ("add-key", Some(metadata)) => Self::Change(key_form::parse_add_key(form, metadata)?),
            ("edit-key", _) => Self::EditKey { name: name.into(), change: key_form::parse_edit_key(form)? },
            ("update-key", Some(metadata)) => Self::Change(key_form::parse_update_key(form, metadata)?),
            ("rotate-key", _) => Self::Change(key_form::parse_rotate_key(form)?),
            ("remove-key", _) => Self::Change(keys::prepare_remove(name)),
            ("add-host", _) => Self::Change(key_form::parse_add_host(form)?),
            ("edit-host", _) => Self::Change(key_form::parse_edit_host(form)?),
            ("remove-host", _) => Self::Change(hosts::prepare_remove(name)),
            ("set", _) => {
                let value = form
                    .get_non_empty("value")
                    .ok_or_else(|| Error::failed("type a value, or `none` to clear it"))?;
                Self::Change(settings::prepare_set(name, form.get_text("base"), value)?.0)
            }
            ("set-pin", _) => Self::Change(settings::prepare_set_pin(read_confirmed_secret(form)?)?),
            ("remove-pin", _) => Self::Change(settings::prepare_remove_pin()),
            ("add-passphrase", _) => {
                let passphrase = read_confirmed_secret(form)?;
                check_passphrase_strength(&passphrase)?;
                Self::AddPassphrase(passphrase)
            }
            ("add-recovery", _) => Self::AddRecoveryKey,
            ("add-passkey", _) => Self::AddPasskey(form.parse("ticket")?),
            ("remove-slot", _) => Self::Change(slots::prepare_remove(form.parse("id")?)),
            _ => return Err(Error::failed("the console has no such operation. Reload the page")),
        })
    }

    /// What the operation would lose, as far as `metadata` shows.
    pub(crate) fn describe_loss(&self, metadata: &VaultMetadata) -> Option<String> {
        let Self::Change(prepared) = self else { return None };
        prepared.describe_loss(&metadata.hosts, &metadata.slots)
    }

    /// Authenticates and applies the operation. The opened vault is dropped on return.
    pub(crate) async fn execute(
        self,
        app: &App,
        authentication: AuthenticationInput,
        form: &Form,
    ) -> Result<OperationResult> {
        if let (Self::Approve(request_id), AuthenticationInput::Secret(secret)) = (&self, &authentication)
            && app.store.current_state().accepts_pin(*request_id)
            && let pin = Secret::from_trimmed(secret.expose())
            && approvals::has_pin_length(&pin)
        {
            app.store.approve_with_pin(*request_id, pin).await?;
            return Ok(OperationResult::default());
        }
        let operator = app.authenticate(authentication, form).await?;
        let removes_slot = matches!(&self, Self::Change(prepared) if prepared.removes_slot());
        let is_edit = matches!(self, Self::Change(_) | Self::EditKey { .. });
        let result = self.apply(app, &operator, form.get_non_empty("confirmed-loss")).await;
        if is_edit && result.is_err() {
            // After a conflict, the next form must be rendered from the current entry.
            let _ = reload_state(app, &operator).await;
        }
        let mut result = result?;
        if removes_slot {
            // Pages authenticated by this slot must lose access, and the log key has been rotated.
            app.revoke_read_tokens();
            return Ok(result);
        }
        match reload_state(app, &operator).await {
            Ok(()) => result.token = Some(app.issue_read_token(operator.vault())),
            Err(error) if result.notice.is_empty() => return Err(error),
            // The operation succeeded and may have created a recovery key, so its result is still returned.
            Err(error) => result.notice = format!("{} But {error}.", result.notice),
        }
        Ok(result)
    }

    async fn apply(
        self,
        app: &App,
        operator: &OperatorClient,
        confirmed_loss: Option<&str>,
    ) -> Result<OperationResult> {
        let mut dialog = None;
        let notice = match self {
            Self::Refresh => String::new(),
            Self::Unlock(unlock_options) => {
                operator.unlock(unlock_options).await?;
                *app.unlock_options.lock() = UnlockOptions::default();
                text::UNLOCKED_MESSAGE.into()
            }
            Self::Approve(request_id) => match operator.respond_to_request(request_id).await? {
                // No notice: it would outlast this request and appear to refer to the next one.
                ApprovalOutcome::Approved { .. } => String::new(),
                ApprovalOutcome::KeyRequired { host } => {
                    return Err(Error::failed(format!("to approve this request, add a key for {host}")));
                }
            },
            Self::AcceptQuarantine => operator.accept_quarantine().await?.into(),
            Self::Change(prepared) => {
                dialog = prepared.ssh_public_key().map(dialogs::render_public_key);
                operator.apply_confirmed(prepared, confirmed_loss).await?
            }
            Self::EditKey { name, change } => keys::apply_edit(operator, &name, change).await?.1,
            Self::AddPassphrase(passphrase) => operator.add_passphrase(&passphrase).await?.message,
            Self::AddRecoveryKey => {
                let (added, recovery_key) = operator.add_recovery_key().await?;
                dialog = Some(dialogs::render_recovery_key(&recovery_key));
                added.message
            }
            Self::AddPasskey(ticket) => {
                operator
                    .add_slot(app.enrolled.finish(ticket)?.into_slot(operator.vault().root()))
                    .await?
                    .message
            }
        };
        Ok(OperationResult { notice, dialog, token: None })
    }
}

async fn reload_state(app: &App, operator: &OperatorClient) -> Result<()> {
    app.store.attach(&operator.reload()?).await
}

fn read_confirmed_secret(form: &Form) -> Result<Secret> {
    match form.get_secret("new") {
        Some(new) if form.get_secret("again").as_ref() == Some(&new) => Ok(new),
        _ => Err(Error::failed("the two do not match. Type the same in both fields")),
    }
}
