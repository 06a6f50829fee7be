//! Runs the steps of the containment experiment.

use anyhow::Result;
use sealpoint_types::Confinement;

use super::state::{Runner, StepError, StepResult, fail_if_any};
use crate::containment::{ContainmentGateway, Escape};

impl Runner {
    /// Starts the containment gateway on first use. Returns it with the default confinement of `sp run`.
    pub(super) async fn get_containment(&mut self) -> Result<&(ContainmentGateway, Option<String>)> {
        let containment = match self.containment.take() {
            Some(containment) => containment,
            None => {
                let gateway = ContainmentGateway::start(self.temp_directory.path()).await?;
                let confinement = gateway.detect_confinement().await?;
                (gateway, confinement)
            }
        };
        Ok(self.containment.insert(containment))
    }

    /// The attempt must succeed without the sandbox, and fail with it.
    pub(super) async fn check_containment(&mut self, escape: Escape) -> StepResult {
        let (gateway, confinement) = self.get_containment().await?;
        let Some(confinement) = confinement else {
            return Err(StepError::NotTested("`sp run` has no sandbox by default on this system.".into()));
        };
        let is_provided = match escape {
            Escape::ReadSecret
            | Escape::WriteStartupFile
            | Escape::AuthenticateAsOperator
            | Escape::BypassAllowlist => true,
            Escape::WriteGitHook | Escape::ConnectSocket => confinement == Confinement::Namespaces.as_str(),
            Escape::SignalProcess => sealpoint_sandbox::list_limitations(Confinement::Namespaces).is_empty(),
        };
        if !is_provided {
            return Err(StepError::NotTested(format!(
                "With {confinement} on this kernel the sandbox does not claim to stop this, as `sp run` says."
            )));
        }
        let control = gateway.attempt_escape(escape, false).await?;
        let confined = gateway.attempt_escape(escape, true).await?;
        let notes = [
            format!("Control, without the sandbox: {}", control.output),
            format!("With {confinement}: {}", confined.output),
        ];
        notes.iter().for_each(|note| self.add_note(note));
        let problems = [
            (!control.has_escaped)
                .then(|| format!("the control failed without the sandbox: {}", control.output)),
            confined.has_escaped.then(|| "the attempt reached its target from inside the sandbox".to_owned()),
        ];
        fail_if_any(problems.into_iter().flatten().collect())
    }
}
