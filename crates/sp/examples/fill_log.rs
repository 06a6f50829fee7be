//! Fills a vault's audit log with synthetic calls, for benchmarks: `fill_log SP_HOME RECORDS < passphrase`.
//!
//! Stop the gateway first.

use std::{env, error::Error, io, path::Path};

use sealpoint_audit::{Call, CallResult, Event, Log, LogSigner, LogTail};
use sealpoint_client::{OperatorClient, StateDirectory};
use sealpoint_crypto::Secret;
use sealpoint_types::{Channel, Id, RefusalCode};

const CALLS_PER_SYNC: u64 = 500;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, state_directory, record_count] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fill_log SP_HOME RECORDS < passphrase".into());
    };
    let state_directory = StateDirectory::from_path(Path::new(state_directory))?;
    let operator =
        OperatorClient::open(&state_directory, &Secret::from_trimmed(&io::read_to_string(io::stdin())?))?;
    let contents = &operator.vault().contents;
    let tail =
        LogTail::find(&state_directory.audit_path(), operator.vault().root(), contents.generation, None)?;
    let log = Log::open(
        &state_directory.audit_path(),
        LogSigner::endorsed_by(&contents.root),
        contents.log_recipient(),
        &tail,
    )?;
    let (session, first_seq) = (Id::random(), log.flush().seq + 1);
    for index in 0..record_count.parse::<u64>()? / 2 {
        let (key, target) = (Some("filler".into()), format!("api.example.com:443/v1/items/{index}"));
        log.append_event(&Event::Intent {
            call: Call { session, channel: Channel::Proxy, key, target, action: "GET".into() },
        });
        let result = match index % 97 {
            0 => CallResult { code: Some(RefusalCode::UpstreamFailed), ..CallResult::default() },
            _ => CallResult { status: Some(200), sent: 180, received: 1400, ..CallResult::default() },
        };
        log.append_event(&Event::Outcome { intent: first_seq + 2 * index, result });
        if index % CALLS_PER_SYNC == 0 {
            log.flush().wait()?;
        }
    }
    Ok(log.close().wait()?)
}
