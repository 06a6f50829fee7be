//! Makes Go programs trust the session's CA bundle where they would use the system's verifier.

use std::{env, ffi::OsString, process::Command};

/// Known to Go 1.27 and later. It is the default only for modules that declare that version.
const CERTIFICATE_OVERRIDE: &str = "x509sslcertoverrideplatform=1";

pub(crate) fn enable_certificate_override(command: &mut Command) {
    if sealpoint_platform::GO_USES_SYSTEM_VERIFIER {
        command.env("GODEBUG", prepend_override(env::var_os("GODEBUG")));
    }
}

/// The last occurrence of a setting applies, so `user_settings` take precedence.
fn prepend_override(user_settings: Option<OsString>) -> OsString {
    let mut settings = OsString::from(CERTIFICATE_OVERRIDE);
    settings.extend(user_settings.into_iter().flat_map(|user_settings| [",".into(), user_settings]));
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_settings_are_kept() {
        assert_eq!(prepend_override(None), "x509sslcertoverrideplatform=1");
        assert_eq!(
            prepend_override(Some("http2client=0".into())),
            "x509sslcertoverrideplatform=1,http2client=0"
        );
    }
}
