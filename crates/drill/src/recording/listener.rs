//! Starts the recording server's HTTPS and SSH listeners.

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use russh::keys::HashAlg;
use sealpoint_crypto::Hex;
use sealpoint_http::proxy::{CaKey, CertificateAuthority, parse_origin};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_rustls::TlsAcceptor;

use super::{http, messages::RecordedRequest, server::RecordingServer, ssh, ticket::Ticket};

// A remote server accepts unauthenticated connections, so their number and duration are limited.
const MAX_CONNECTIONS: usize = 128;
const MAX_CONNECTION_DURATION: Duration = Duration::from_hours(1);

impl RecordingServer {
    /// `host` is the name that the gateway connects to, and `listen` the bind address if it differs.
    /// Port 0 selects a free port.
    pub async fn start(
        host: &str,
        listen: Option<std::net::IpAddr>,
        [https_port, ssh_port]: [u16; 2],
        on_request: impl Fn(&RecordedRequest) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let origin = parse_origin(&format!("{host}:1"), true)
            .context("--host takes a name or an address alone, with an IPv6 address in brackets")?;
        let address = listen.map_or(origin.bare_host().into(), |address| address.to_string());
        let bind = async |port| {
            TcpListener::bind((address.as_str(), port)).await.with_context(|| {
                format!(
                    "cannot listen on {address}, port {port}. Give another port, or an address with --listen"
                )
            })
        };
        let (https_listener, ssh_listener) = (bind(https_port).await?, bind(ssh_port).await?);

        let (authority, ca) = CaKey::generate()?;
        let tls = CertificateAuthority::new(&authority)?.get_server_config(origin.bare_host());
        let mut tls = Arc::unwrap_or_clone(tls.map_err(anyhow::Error::from_boxed)?);
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        let host_key = ssh::generate_ssh_key();
        let ticket = Ticket {
            https_port: https_listener.local_addr()?.port(),
            ssh_port: ssh_listener.local_addr()?.port(),
            host: origin.host,
            ca,
            host_key: host_key.fingerprint(HashAlg::Sha256).to_string(),
            control_token: Hex::random(),
        };
        let server = Arc::new(Self::new(ticket, on_request));
        let (tls, config) = (TlsAcceptor::from(Arc::new(tls)), ssh::build_config(host_key));
        server.listen(https_listener, move |server, stream| http::serve(server, tls.clone(), stream))?;
        server.listen(ssh_listener, move |server, stream| ssh::serve(server, config.clone(), stream))?;
        Ok(server)
    }

    fn listen<F: Future<Output = Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        listener: TcpListener,
        serve: impl Fn(Arc<Self>, TcpStream) -> F + Send + 'static,
    ) -> Result<()> {
        let (server, connection_limit) = (self.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let socket = self.packet_filter.add(listener.as_fd())?;
        tokio::spawn(async move {
            let _socket = socket;
            while let Ok(permit) = connection_limit.clone().acquire_owned().await {
                let Ok((stream, _)) = listener.accept().await else { continue };
                let _ = stream.set_nodelay(true);
                let connection_task =
                    tokio::time::timeout(MAX_CONNECTION_DURATION, serve(server.clone(), stream));
                tokio::spawn(async move { (connection_task.await.is_ok(), permit) });
            }
        });
        Ok(())
    }
}
