//! Desktop notifications for approval requests. Any process can activate their buttons, so none approves.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sealpoint_client::{StateDirectory, text};
use sealpoint_platform::{Notification, open_in_browser};
use sealpoint_policy::{ApprovalRequestView, UnlockOptions};
use sealpoint_types::Id;
use tokio::{
    sync::{OnceCell, oneshot},
    task::JoinSet,
};

use crate::server::Console;

/// Further requests are shown as earlier ones are resolved.
const MAX_NOTIFICATIONS: usize = 3;
const BUTTONS: &[(&str, &str)] = &[("default", "Open the console"), ("open", "Review"), ("deny", "Deny")];

pub struct DesktopNotifier {
    state_directory: StateDirectory,
    console_url: Arc<OnceCell<String>>,
    /// Dropping a sender closes its notification.
    notifications: HashMap<Id, oneshot::Sender<()>>,
    tasks: JoinSet<()>,
}

impl DesktopNotifier {
    /// If `console_url` is `None`, a console is started in this process on first use.
    pub fn new(state_directory: StateDirectory, console_url: Option<String>) -> Self {
        Self {
            state_directory,
            console_url: Arc::new(OnceCell::new_with(console_url)),
            notifications: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Synchronizes the notifications with the pending requests.
    pub fn update_notifications(&mut self, requests: &[ApprovalRequestView]) {
        while self.tasks.try_join_next().is_some() {}
        self.notifications.retain(|id, _| requests.iter().any(|request| request.id == *id));
        for request in requests {
            if self.notifications.len() < MAX_NOTIFICATIONS && !self.notifications.contains_key(&request.id) {
                self.show_notification(request);
            }
        }
    }

    /// Closes all notifications, since their buttons would have no handler.
    pub async fn close(mut self) {
        self.notifications.clear();
        let _ = tokio::time::timeout(Duration::from_millis(500), self.tasks.join_all()).await;
    }

    fn show_notification(&mut self, request: &ApprovalRequestView) {
        // Omits the request's target: the agent can read the desktop bus.
        let body = format!(
            "{}\n{}",
            text::escape_control_chars(&request.agent.signer),
            text::format_program(&request.agent)
        );
        let notification =
            Notification { title: text::get_approval_title(request.kind).into(), body, buttons: BUTTONS };
        let (id, state_directory, console_url) =
            (request.id, self.state_directory.clone(), self.console_url.clone());
        let (close_sender, close_receiver) = oneshot::channel();
        self.notifications.insert(id, close_sender);
        // A notification failure is ignored: the request is still listed in the UI.
        self.tasks.spawn(async move {
            match notification.show(async { close_receiver.await.unwrap_or(()) }).await {
                Ok(Some(button)) if button == "deny" => {
                    drop(sealpoint_client::deny(&state_directory, id).await)
                }
                Ok(Some(_)) => {
                    let start_console = async || {
                        Console::start(&state_directory, 0, UnlockOptions::default())
                            .map(|console| console.url)
                    };
                    if let Ok(url) = console_url.get_or_try_init(start_console).await {
                        let _ = open_in_browser(url).await;
                    }
                }
                Ok(None) | Err(_) => {}
            }
        });
    }
}

impl Console {
    /// Shows a desktop notification for each approval request until `stop` resolves.
    pub async fn notify_until(&self, stop: impl Future) {
        let mut notifier = DesktopNotifier::new(self.app.state_directory.clone(), Some(self.url.clone()));
        let mut updates = self.app.store.subscribe_to_state();
        let notify_loop = async {
            loop {
                notifier.update_notifications(updates.borrow_and_update().approval_requests());
                if updates.changed().await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = notify_loop => {}
            _ = stop => {}
        }
        notifier.close().await;
    }
}
