//! Desktop notifications, and opening a URL in the operator's browser.

use std::io;
use std::process::Stdio;

use tokio::process::Command;

/// Whether the target OS supports a Secure Enclave with Touch ID.
pub const MAY_HAVE_TOUCH_ID: bool = cfg!(target_os = "macos");

/// Any process of the same user can read a notification and invoke its buttons.
pub struct Notification {
    pub title: String,
    /// Plain text.
    pub body: String,
    /// Each button's name and label; `default` is a click on the notification itself. macOS shows none.
    pub buttons: &'static [(&'static str, &'static str)],
}

/// Returns when the opener command exits, which may not be until the browser exits.
pub async fn open_in_browser(url: &str) -> io::Result<()> {
    let opener = if cfg!(target_os = "macos") { "/usr/bin/open" } else { "xdg-open" };
    // A separate process group, so that Ctrl-C in this terminal does not close the browser.
    run_command(Command::new(opener).arg(url).process_group(0)).await
}

impl Notification {
    /// Displays the notification until `cancelled` resolves or a button is pressed. Returns the button's name.
    #[cfg(target_os = "linux")]
    pub async fn show(self, cancelled: impl Future<Output = ()>) -> io::Result<Option<String>> {
        self.show_via_dbus(cancelled).await.map_err(io::Error::other)
    }

    /// Displays the notification. Without an app bundle, it has no buttons and cannot be dismissed.
    #[cfg(target_os = "macos")]
    pub async fn show(self, _cancelled: impl Future<Output = ()>) -> io::Result<Option<String>> {
        // The text is passed as arguments to prevent AppleScript injection.
        let script = "on run given_text\n\
                      display notification (item 2 of given_text) with title (item 1 of given_text)\n\
                      end run";
        run_command(Command::new("/usr/bin/osascript").args(["-e", script, "--", &self.title, &self.body]))
            .await?;
        Ok(None)
    }

    #[cfg(target_os = "linux")]
    async fn show_via_dbus(self, cancelled: impl Future<Output = ()>) -> zbus::Result<Option<String>> {
        use std::collections::HashMap;

        use futures_util::StreamExt;

        const SERVICE: &str = "org.freedesktop.Notifications";
        const NO_EXPIRY: i32 = 0;
        let bus = zbus::Connection::session().await?;
        let (service, path) = (Some(SERVICE), "/org/freedesktop/Notifications");
        let rule = format!("type='signal',interface='{SERVICE}',member='ActionInvoked'");
        let mut action_signals = zbus::MessageStream::for_match_rule(rule.as_str(), &bus, None).await?;
        let capabilities = bus.call_method(service, path, service, "GetCapabilities", &()).await?;
        let capabilities: Vec<String> = capabilities.body().deserialize()?;
        let body = match capabilities.iter().any(|capability| capability == "body-markup") {
            true => self.body.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            false => self.body,
        };
        let buttons: Vec<_> = self.buttons.iter().flat_map(|(name, label)| [*name, *label]).collect();
        let hints = HashMap::<&str, zbus::OwnedVariant>::new();
        let request = ("Sealpoint", 0u32, "dialog-password", self.title, body, buttons, hints, NO_EXPIRY);
        let id: u32 =
            bus.call_method(service, path, service, "Notify", &request).await?.body().deserialize()?;
        let wait_for_action = async {
            loop {
                match action_signals.next().await?.ok()?.body().deserialize::<(u32, String)>() {
                    Ok((notification_id, button)) if notification_id == id => return Some(button),
                    _ => {}
                }
            }
        };
        let pressed_button = tokio::select! {
            pressed_button = wait_for_action => pressed_button,
            () = cancelled => None,
        };
        // Fails if the notification is already closed.
        let _ = bus.call_method(service, path, service, "CloseNotification", &id).await;
        Ok(pressed_button)
    }
}

async fn run_command(command: &mut Command) -> io::Result<()> {
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().await?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
