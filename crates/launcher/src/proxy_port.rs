//! Serves the loopback port that the proxy variables name, for a session without a network namespace.

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use sealpoint_http::proxy::{self, ConnectionPreface};
use sealpoint_platform::{ClientUserVerifier, ProcessTree};
use sealpoint_types::Origin;
use tokio::net::{TcpListener, TcpStream};

use crate::{
    egress::Denial,
    router::{Router, resolve_host},
};

/// `is_confined` applies the egress policy.
pub(crate) async fn serve(listener: TcpListener, router: Arc<Router>, is_confined: bool) {
    let process_tree = Arc::new(ProcessTree::new(std::process::id()));
    let user_verifier = Arc::new(ClientUserVerifier::default());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        tokio::spawn(serve_client(
            stream,
            router.clone(),
            process_tree.clone(),
            user_verifier.clone(),
            is_confined,
        ));
    }
}

async fn serve_client(
    mut stream: TcpStream,
    router: Arc<Router>,
    process_tree: Arc<ProcessTree>,
    user_verifier: Arc<ClientUserVerifier>,
    is_confined: bool,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let preface = ConnectionPreface::read(&mut stream, router.port).await?;
    // A descendant may run as another user, as under `su`.
    if !user_verifier.is_current_user(stream.as_fd())
        && !process_tree.owns_connection(stream.as_fd()).unwrap_or(false)
    {
        Box::pin(proxy::refuse_other_user(stream)).await;
        return None;
    }
    let is_bound = preface.is_bound(&router.routing_table());
    if let Some(origin) = preface.mode.origin().filter(|_| is_confined)
        && let Err(denial) = check_origin(&router, origin, is_bound).await
    {
        router.report_denial(&denial).await;
        Box::pin(proxy::write_refusal(&mut stream, &denial.to_refusal())).await;
        return None;
    }
    if !is_bound {
        Box::pin(proxy::relay(stream, preface, &router.proxies)).await;
        return None;
    }
    preface.accept(&mut stream).await.ok()?;
    let is_session_descendant = process_tree.owns_connection(stream.as_fd()).unwrap_or(false);
    router.transfer_http(stream, preface, is_session_descendant).await
}

async fn check_origin(router: &Router, origin: &Origin, is_bound: bool) -> Result<(), Denial> {
    router.check_host(&origin.host, origin.port)?;
    if is_bound || router.proxies.select_proxy(origin).is_some() {
        return Ok(());
    }
    let addresses = resolve_host(&origin.host).await;
    addresses
        .into_iter()
        .try_for_each(|address| router.check_address(&origin.host, (address, origin.port).into()))
}
