//! Requests to a bound host that carry no stored key.

use http::{Request, Response, StatusCode, request::Parts};
use sealpoint_redact::SharedRedactor;
use sealpoint_types::Refusal;

use crate::{
    body::{Body, box_body},
    pool::UpstreamConnector,
    request_body::RequestBody,
    response::{ResponsePlan, check_write_back},
    websocket,
};

/// Sends a request that carries no stored key, and redacts the response for as long as the vault is unlocked.
pub(crate) async fn exchange_keyless(
    connector: &UpstreamConnector<'_>,
    mut head: Parts,
    mut body: RequestBody,
    redactor: SharedRedactor,
) -> Result<Response<Body>, Refusal> {
    let send = |head: Parts, body| async move {
        connector.send(connector.connect(&head.headers).await?, Request::from_parts(head, body)).await
    };
    let client_upgrade = head.extensions.remove();
    check_write_back(&redactor, connector.origin, &head, &mut body).await?;
    let mut plan = ResponsePlan::new(&mut head, connector.origin, redactor.clone());
    let mut response = send(head, body).await?;
    if let Some(head) = plan.take_refetch_head(&response) {
        response = send(head, RequestBody::default()).await?;
    }
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => {
            websocket::relay_redacted(client_upgrade, response, None, redactor)
        }
        _ => plan.redact_response(response.map(box_body), &mut 0).await,
    }
}
