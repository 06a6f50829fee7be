//! Pending WebAuthn ceremonies.

use std::{collections::VecDeque, time::Instant};

use parking_lot::Mutex;
use sealpoint_authenticators::passkey::CHALLENGE_TIMEOUT;
use sealpoint_client::{Error, Result};
use sealpoint_crypto::Hex;

/// Challenges are requested without authentication, so the oldest are evicted at this limit.
const MAX_PENDING_CEREMONIES: usize = 1024;

pub(crate) type Ticket = Hex<16>;

/// Each entry is single-use and expires with the WebAuthn timeout.
pub(crate) struct CeremonyStore<T>(Mutex<VecDeque<(Ticket, Instant, T)>>);

impl<T> CeremonyStore<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn begin(&self, state: T) -> Ticket {
        let (ticket, mut pending) = (Ticket::random(), self.0.lock());
        pending.retain(|(_, created_at, _)| created_at.elapsed() < CHALLENGE_TIMEOUT);
        if pending.len() == MAX_PENDING_CEREMONIES {
            pending.pop_front();
        }
        pending.push_back((ticket, Instant::now(), state));
        ticket
    }

    pub(crate) fn finish(&self, ticket: Ticket) -> Result<T> {
        let mut pending = self.0.lock();
        let index = pending.iter().position(|(candidate, created_at, _)| {
            *candidate == ticket && created_at.elapsed() < CHALLENGE_TIMEOUT
        });
        (index.and_then(|index| pending.remove(index)).map(|(_, _, state)| state)).ok_or_else(|| {
            Error::failed("that passkey challenge was used already, or has expired. Start again")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{CeremonyStore, MAX_PENDING_CEREMONIES};

    #[test]
    fn tickets_are_single_use_and_oldest_is_evicted() {
        let ceremonies = CeremonyStore::new();
        let tickets: Vec<_> = (0..=MAX_PENDING_CEREMONIES).map(|number| ceremonies.begin(number)).collect();
        assert!(ceremonies.finish(tickets[0]).is_err());
        assert_eq!(ceremonies.finish(tickets[1]).unwrap(), 1);
        assert!(ceremonies.finish(tickets[1]).is_err());
    }
}
