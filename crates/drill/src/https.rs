//! Minimal HTTPS client for agent calls, control requests and the probe connection.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use sealpoint_connector::ProxySelector;
use sealpoint_types::Origin;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;

/// `roots` contains the trusted certificates in PEM format.
pub(crate) async fn connect(
    origin: &Origin,
    proxies: &ProxySelector,
    roots: &[u8],
) -> Result<TlsStream<TcpStream>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots).flatten());
    #[expect(deprecated, reason = "ring is the gateway's provider too")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(store)
        .with_no_client_auth();
    let stream = sealpoint_connector::connect(origin, proxies).await?;
    let name = ServerName::try_from(origin.bare_host().to_owned())?;
    Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
}

pub(crate) async fn post(
    stream: TlsStream<TcpStream>,
    origin: &Origin,
    path: &str,
    bearer: &str,
    body: Vec<u8>,
) -> Result<Response<Bytes>> {
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    let request = Request::post(path)
        .header(header::HOST, origin.authority())
        .header(header::AUTHORIZATION, format!("Bearer {bearer}"))
        .body(Full::<Bytes>::from(body))?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
