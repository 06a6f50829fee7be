//! A session's connection pool. A connection carries one execution at a time, so that resetting it affects
//! no other execution and the server's channel limit is never reached.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use russh::{Channel, client::Msg};
use sealpoint_connector::CONNECT_TIMEOUT;
use sealpoint_policy::Permit;
use sealpoint_types::{Refusal, RefusalCode};
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Connection;

const MAX_IDLE_CONNECTIONS: usize = 16;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A NAT may have dropped an idle connection's mapping, in which case no response arrives.
const REUSE_TIMEOUT: Duration = Duration::from_secs(3);
/// OpenSSH's default `MaxStartups` drops connections above ten unauthenticated ones.
const MAX_CONCURRENT_LOGINS: usize = 6;
const LOGIN_QUEUE_TIMEOUT: Duration = Duration::from_secs(40);

/// The idle connections of one session and key, the newest last.
#[derive(Default)]
struct Pool(Mutex<Vec<IdleConnection>>);

struct IdleConnection {
    alias: String,
    connection: Connection,
    expiry_task: AbortOnDropHandle<()>,
}

/// Limits concurrent logins with one key across all sessions, per first-hop host.
#[derive(Default)]
struct LoginLimiter(Mutex<HashMap<String, Arc<Semaphore>>>);

/// Opens a channel to the permit's target. No request has been sent, so trying another connection is safe.
pub(crate) async fn acquire_channel(permit: &Permit) -> Result<(Connection, Channel<Msg>), Refusal> {
    if let Some(reused) = reuse_idle_connection(permit).await {
        return Ok(reused);
    }
    let first_hop = permit.hops().next().ok_or(RefusalCode::NoKey)?.host.clone();
    let limiter = permit.get_key_state::<LoginLimiter>()?.0;
    let semaphore = limiter
        .0
        .lock()
        .entry(first_hop)
        .or_insert_with(|| Semaphore::new(MAX_CONCURRENT_LOGINS).into())
        .clone();
    let _login_slot = timeout(LOGIN_QUEUE_TIMEOUT, semaphore.acquire()).await.map_err(|_| {
        Refusal::new(RefusalCode::Busy, "Earlier logins to this host have not finished, and nothing was sent")
    })?;
    // Another execution may have released a connection during the wait.
    if let Some(reused) = reuse_idle_connection(permit).await {
        return Ok(reused);
    }
    let connection = Box::pin(Connection::open(permit)).await?;
    let channel = connection.open_session(CONNECT_TIMEOUT).await?;
    Ok((connection, channel))
}

/// The server must have closed the connection's channel.
pub(crate) fn release_connection(permit: &Permit, connection: Connection) {
    connection.set_running_command(None);
    let Some((pool, target)) = permit.get_session_state::<Pool>().ok().zip(permit.hops().last()) else {
        return;
    };
    let weak_pool = Arc::downgrade(&pool);
    let expiry_task = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        if let Some(pool) = weak_pool.upgrade() {
            pool.0.lock().retain(|idle| idle.expiry_task.abort_handle().id() != tokio::task::id());
        }
    }));
    let mut idle = pool.0.lock();
    if idle.len() == MAX_IDLE_CONNECTIONS {
        idle.remove(0);
    }
    idle.push(IdleConnection { alias: target.alias.clone(), connection, expiry_task });
}

async fn reuse_idle_connection(permit: &Permit) -> Option<(Connection, Channel<Msg>)> {
    let (pool, alias) = (permit.get_session_state::<Pool>().ok()?, &permit.hops().last()?.alias);
    let connection = {
        let mut idle = pool.0.lock();
        let newest_index = idle.iter().rposition(|idle| idle.alias == *alias)?;
        idle.remove(newest_index).connection
    };
    let channel = connection.open_session(REUSE_TIMEOUT).await.ok();
    if channel.is_none() {
        // Older connections to this host are probably dead too.
        pool.0.lock().retain(|idle| idle.alias != *alias);
    }
    Some((connection, channel?))
}
