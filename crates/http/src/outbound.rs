//! Authorizes and sends a request that uses a key. MCP and the proxy both use this path.

use std::{fmt::Write, sync::Arc};

use http::{Method, Request, Response, StatusCode, Version, header::HOST, request::Parts};
use hyper::upgrade::OnUpgrade;
use sealpoint_crypto::sha256;
use sealpoint_policy::{Agent, ApprovalPayload, Permit, PolicyEngine, RoutingTable};
use sealpoint_types::{Action, Channel, Effect, Endpoint, Origin, Protocol, Refusal, RefusalCode};
use tokio::time::Instant;

use crate::{
    approval_digest::get_stable_value,
    body::{Body, box_body},
    derived, effect, headers,
    pool::{Pool, UpstreamConnector},
    request_body::RequestBody,
    response, schemes, websocket,
};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_PREVIEW_BYTES: usize = 16 << 10;

/// A request to an upstream server. Its URI is in origin form (path and query).
pub(crate) struct OutboundRequest {
    pub(crate) origin: Origin,
    pub(crate) head: Parts,
    pub(crate) body: RequestBody,
    /// The key that the caller selected, if any.
    pub(crate) key: Option<String>,
    /// Ends the wait for an approval, if that is earlier than `approval-wait`.
    pub(crate) deadline: Option<Instant>,
    /// Whether the caller sends the request without a key if authorization fails.
    pub(crate) allows_anonymous: bool,
}

impl OutboundRequest {
    /// Validates the request and runs the authorization checks.
    pub(crate) async fn authorize(
        &mut self,
        policy: &PolicyEngine,
        agent: &Arc<Agent>,
        channel: Channel,
        routing_table: &RoutingTable,
    ) -> Result<Permit, Refusal> {
        let route = routing_table.select_route(
            Protocol::Http,
            &self.origin,
            self.head.uri.path(),
            self.key.as_deref(),
            agent.scope(),
        );
        let effect = match (self.validate(), route) {
            (Ok(()), Ok(route)) => {
                Box::pin(effect::classify_request(route, &self.origin, &self.head, &mut self.body)).await
            }
            (validation, _) => validation.map(|()| Effect::Write),
        };
        let effect = effect.map_err(|refusal| self.refuse(policy, agent, channel, refusal))?;
        self.head.extensions.insert(effect);
        let request = self.to_policy_request(channel, effect);
        let mut permit = policy
            .authorize(agent, &request, async { Box::pin(self.build_approval_payload()).await })
            .await?;
        if permit.awaited_approval && self.head.version < Version::HTTP_2 {
            let drained =
                permit.revocation().run_until_revoked(Box::pin(self.body.detect_disconnect())).await;
            drained.flatten().map_err(|refusal| permit.record_failure(refusal))?;
        }
        Ok(permit)
    }

    /// Logs a refusal that occurred before the authorization checks.
    pub(crate) fn refuse(
        &self,
        policy: &PolicyEngine,
        agent: &Arc<Agent>,
        channel: Channel,
        refusal: Refusal,
    ) -> Refusal {
        policy.record_refusal(agent, &self.to_policy_request(channel, Effect::Write), refusal)
    }

    /// Attaches the credential, sends the request and redacts the response. The response body owns the
    /// permit, and logs the outcome when it ends.
    pub(crate) async fn send(mut self, mut permit: Permit) -> Result<Response<Body>, Refusal> {
        let client_upgrade = self.head.extensions.remove::<OnUpgrade>();
        let redactor = permit.get_redactor();
        let check = response::check_write_back(&redactor, &self.origin, &self.head, &mut self.body);
        if let Err(refusal) = permit.revocation().run_until_revoked(check).await.flatten() {
            self.body.drain_in_background();
            return Err(permit.record_failure(refusal));
        }
        let (substitution, inspection) = derived::prepare_request(&permit, &mut self.head, &mut self.body)
            .await
            .map_err(|refusal| permit.record_failure(refusal))?;
        let mut plan = response::ResponsePlan::new(&mut self.head, &self.origin, redactor.clone());
        // A signature may need a hash of the whole body, so compute it before taking a connection.
        let prepared = schemes::prepare_credential(&permit, &mut self.head, &mut self.body)
            .await
            .map_err(|refusal| permit.record_failure(refusal))?;
        let sent_bytes = self.body.count_sent_bytes();
        let origin = self.origin.clone();
        let mut result = self.send_upstream(&mut permit, &prepared, &substitution).await;
        if let Some(head) = result.as_ref().ok().and_then(|response| plan.take_refetch_head(response)) {
            let refetch = Self::new(origin, head, RequestBody::default());
            result = Box::pin(refetch.send_upstream(&mut permit, &prepared, &substitution)).await;
        }
        let mut response = match result {
            Ok(response) => response,
            Err(refusal) => {
                let message = redactor.with(|redactor| redactor.redact_text(refusal.message.clone()));
                let message = message.unwrap_or(refusal.message);
                return Err(permit.record_failure(Refusal { message, code: refusal.code }));
            }
        };
        permit.result.status = Some(response.status().as_u16().into());
        if response.status() == StatusCode::UNAUTHORIZED {
            schemes::handle_unauthorized(&permit, &prepared);
        }
        derived::replace_cookies(&mut permit, response.headers_mut());
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                websocket::relay_redacted(client_upgrade, response, Some(permit), redactor)
            }
            _ => {
                let response =
                    derived::replace_in_body(&mut permit, &inspection, response.map(box_body)).await;
                let response = response.map_err(|refusal| permit.record_failure(refusal))?;
                response::redact_response(response, permit, plan, sent_bytes).await
            }
        }
    }

    async fn send_upstream(
        mut self,
        permit: &mut Permit,
        prepared: &schemes::Prepared,
        substitution: &derived::Substitution,
    ) -> Result<Response<crate::pool::PooledBody>, Refusal> {
        let pool = permit.get_session_state::<Pool>()?;
        let connection = build_connector(permit, &pool, &self.origin).connect(&self.head.headers).await?;
        substitution.attach(permit, prepared, &mut self.head)?;
        permit.mark_sending();
        build_connector(permit, &pool, &self.origin)
            .send(connection, Request::from_parts(self.head, self.body))
            .await
    }

    fn validate(&self) -> Result<(), Refusal> {
        let header_bytes: usize =
            self.head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let head_bytes = header_bytes + self.head.uri.path_and_query().map_or(0, |path| path.as_str().len());
        if head_bytes > MAX_HEAD_BYTES {
            Err(Refusal::new(
                RefusalCode::TooLarge,
                format!("The URL and headers are over 64 KiB ({head_bytes} bytes)"),
            ))
        } else if self.head.method == Method::CONNECT || !self.head.uri.path().starts_with('/') {
            Err(Refusal::new(
                RefusalCode::BadRequest,
                "A key cannot be used with CONNECT or a request target that is not a path",
            ))
        } else if effect::has_dot_segment(self.head.uri.path()) {
            Err(Refusal::new(
                RefusalCode::OutOfScope,
                "The path has a `.` or `..` segment, which could lead outside the key's scope",
            ))
        } else {
            Ok(())
        }
    }

    pub(crate) fn to_policy_request(&self, channel: Channel, effect: Effect) -> sealpoint_policy::Request {
        let endpoint = Endpoint::Address { origin: self.origin.clone(), path: self.head.uri.path().into() };
        let action = Action {
            protocol: Protocol::Http,
            endpoint,
            operation: self.head.method.as_str().into(),
            effect,
        };
        sealpoint_policy::Request {
            channel,
            action,
            key: self.key.clone(),
            deadline: self.deadline,
            allows_anonymous: self.allows_anonymous,
        }
    }

    /// Builds the digest and the preview of the full request, for per-call approval.
    async fn build_approval_payload(&mut self) -> Result<ApprovalPayload, Refusal> {
        let summary = self.body.buffer_and_hash().await?;
        let Parts { method, uri, headers, .. } = &self.head;
        let mut sorted_headers: Vec<_> = headers.iter().filter(|(name, _)| *name != HOST).collect();
        sorted_headers.sort_by_key(|(name, _)| name.as_str());
        let mut preview = format!("{method} {}://{}{uri}\n", self.origin.scheme(), self.origin.authority());
        let (mut header_text, mut stable_headers) = (String::new(), String::new());
        for (name, value) in sorted_headers {
            let _ = writeln!(header_text, "{name}: {}", value.as_bytes().escape_ascii());
            if let Some(stable_value) = get_stable_value(name, value) {
                let _ = writeln!(stable_headers, "{name}: {}", stable_value.escape_ascii());
            }
        }
        let digest = sha256(&[&summary.sha256.0, preview.as_bytes(), stable_headers.as_bytes()]);
        // The body precedes the headers, which could otherwise scroll it off the operator's screen.
        let mut unshown = summary.length;
        if summary.length > 0 {
            let text = format_body_preview(self.body.peek().await?.0);
            unshown -= text.len() as u64;
            preview += &format!("\n{text}\n");
        }
        let preview = format!("{preview}\n{}", header_text.replace("\\\"", "\"")).trim_end().into();
        Ok(ApprovalPayload { digest, preview, omitted_bytes: unshown })
    }

    /// Strips hop-by-hop headers from `head`.
    pub(crate) fn new(origin: Origin, mut head: Parts, body: RequestBody) -> Self {
        headers::strip_hop_by_hop(&mut head.headers);
        Self { origin, head, body, key: None, deadline: None, allows_anonymous: false }
    }
}

fn build_connector<'a>(permit: &'a Permit, pool: &'a Arc<Pool>, origin: &'a Origin) -> UpstreamConnector<'a> {
    UpstreamConnector {
        pool,
        origin,
        ca: permit.key().ca.as_deref(),
        settings: permit.settings(),
        revocation: permit.revocation(),
    }
}

/// Returns the body's UTF-8 prefix. It is not reformatted, which could hide a duplicate JSON field.
fn format_body_preview(prefix: &[u8]) -> String {
    let prefix = &prefix[..prefix.len().min(MAX_PREVIEW_BYTES)];
    let text = prefix.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // A git push lists its refs as text before the pack.
    text.split("0000PACK\0").next().unwrap_or(text).replace('\0', " ")
}
