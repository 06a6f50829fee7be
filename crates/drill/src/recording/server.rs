//! The recording server's state: accepted keys and recorded requests.

use jiff::Timestamp;
use parking_lot::Mutex;
use sealpoint_crypto::{Hex, sha256};

use super::{
    messages::{AcceptedKey, ControlRequest, RecordedRequest},
    packet_filter::PacketFilter,
    ticket::Ticket,
};
use crate::call::{Protocol, format_token_name};

// These bound the memory that unauthenticated clients can consume.
const MAX_RECORDED_REQUESTS: usize = 10_000;
const MAX_FIELD_BYTES: usize = 200;

/// Serves until the runtime shuts down.
pub struct RecordingServer {
    ticket: Ticket,
    pub(super) packet_filter: PacketFilter,
    accepted_keys: Mutex<Vec<AcceptedKey>>,
    recorded_requests: Mutex<Vec<RecordedRequest>>,
    on_request: Box<dyn Fn(&RecordedRequest) + Send + Sync>,
}

impl RecordingServer {
    pub(super) fn new(ticket: Ticket, on_request: impl Fn(&RecordedRequest) + Send + Sync + 'static) -> Self {
        Self {
            ticket,
            packet_filter: PacketFilter::default(),
            accepted_keys: Mutex::default(),
            recorded_requests: Mutex::default(),
            on_request: Box::new(on_request),
        }
    }

    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    pub(super) fn handle_control_request(&self, control_request: ControlRequest) -> Vec<RecordedRequest> {
        if let ControlRequest::SetKeys(keys) = control_request {
            *self.accepted_keys.lock() = keys;
        }
        self.recorded_requests.lock().clone()
    }

    pub(super) fn find_key_name(&self, credential: &str) -> Option<String> {
        let digest = sha256(&[credential.as_bytes()]);
        self.accepted_keys.lock().iter().find(|key| key.digest == digest).map(|key| key.name.clone())
    }

    /// Returns a new token, which is accepted until the keys are set again.
    pub(super) fn issue_token(&self, key_name: &str) -> String {
        let token = format!("drill-token-{}", Hex::<20>::random());
        self.accepted_keys.lock().push(AcceptedKey::new(format_token_name(key_name), &token));
        token
    }

    pub(super) fn record(
        &self,
        protocol: Protocol,
        account: &str,
        action: Option<&str>,
        key: Option<String>,
    ) {
        let truncate = |text: &str| text[..text.floor_char_boundary(MAX_FIELD_BYTES)].to_owned();
        let mut recorded_requests = self.recorded_requests.lock();
        // Requests with an accepted key are evidence, so the limit does not apply to them.
        if key.is_some() || recorded_requests.len() < MAX_RECORDED_REQUESTS {
            let recorded_request = RecordedRequest {
                time: Timestamp::now(),
                protocol,
                action: action.map(truncate),
                account: truncate(account),
                key,
            };
            (self.on_request)(&recorded_request);
            recorded_requests.push(recorded_request);
        }
    }
}
