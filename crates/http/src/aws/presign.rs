//! Presigns a URL for use outside the gateway. Nothing is sent, and a lock does not end the result.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, request::Parts};
use sealpoint_credentials::{
    aws::{self, SigningScope},
    schemes::aws_sigv4::{get_signing_key, resolve_scope},
};
use sealpoint_crypto::sha256;
use sealpoint_policy::{Agent, ApprovalPayload, Permit, PolicyEngine, Request};
use sealpoint_types::{Action, Channel, Effect, Endpoint, Origin, Protocol, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};

use crate::{derived, effect::has_dot_segment, fetch::split_url};

/// The limit of SigV4.
const MAX_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_URL_BYTES: usize = 16 << 10;
/// EKS accepts a token for this long, whatever its URL says.
const EKS_TOKEN_LIFETIME: Duration = Duration::from_mins(15);
const EKS_URL_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Debug, Serialize, Deserialize)]
pub struct PresignRequest {
    pub method: String,
    /// A signature in it is removed, after its placeholder has selected the key.
    pub url: String,
    pub lifetime: Duration,
    pub key: Option<String>,
    /// Selects the key if `url` has no placeholder.
    pub placeholder: Option<String>,
    /// Presigns `GetCallerIdentity` at the STS endpoint `url` for this cluster.
    pub eks_cluster: Option<String>,
}

impl PresignRequest {
    /// Returns the presigned URL.
    pub async fn perform(self, policy: &PolicyEngine, agent: &Arc<Agent>) -> Result<String, Refusal> {
        let (origin, mut head) = self.parse_target()?;
        let routing_table = policy.routing_table();
        let presented = [Some(&self.url), self.placeholder.as_ref()].into_iter().flatten().find_map(|text| {
            routing_table.keys.iter().find(|key| text.contains(&key.placeholder)).map(|key| (key, text))
        });
        let key = self.key.clone().or_else(|| presented.map(|(key, _)| key.name.clone()));
        let path = head.uri.path().to_owned();
        let route = routing_table.select_route(Protocol::Http, &origin, &path, key.as_deref(), agent.scope());
        let scope = route.map(|route| resolve_scope(&route.binding().auth, &head, &origin));
        let action = Action {
            protocol: Protocol::Http,
            endpoint: Endpoint::Address { origin: origin.clone(), path },
            operation: format!("presign {}", head.method),
            effect: Effect::CreateAccess,
        };
        let request = Request { channel: Channel::Mcp, action, key, deadline: None, allows_anonymous: false };
        let scope = scope
            .and_then(|scope| {
                scope.ok_or_else(|| bad_request("Only a key with the scheme aws-sigv4 can presign"))
            })
            .and_then(|scope| aws::remove_signature(&mut head).map(|()| scope));
        let mut scope = scope.map_err(|refusal| policy.record_refusal(agent, &request, refusal))?;
        if self.eks_cluster.is_some() {
            scope.service = "sts".into();
        }

        let presented = presented.map_or("", |(_, text)| text);
        let payload = self.build_approval_payload(&origin, &head, &scope, presented);
        let mut permit = policy.authorize(agent, &request, async { Ok(payload) }).await?;
        let url = self.sign_url(&permit, &origin, &head, &scope, presented);
        let url = url.map_err(|refusal| permit.record_failure(refusal))?;
        permit.mark_completed();
        Ok(url)
    }

    fn parse_target(&self) -> Result<(Origin, Parts), Refusal> {
        if !(Duration::from_secs(1)..=MAX_LIFETIME).contains(&self.lifetime) {
            return Err(bad_request("A presigned URL must expire after 1 second to 7 days"));
        }
        let target = split_url(self.url.trim()).filter(|_| self.url.len() <= MAX_URL_BYTES);
        let (origin, uri) = target.filter(|(_, uri)| !has_dot_segment(uri.path())).ok_or_else(|| {
            bad_request("The URL must be like https://HOST/PATH, within 16 KiB and with no `..`")
        })?;
        let mut head = http::Request::new(()).into_parts().0;
        let Some(cluster) = &self.eks_cluster else {
            let method = Method::try_from(&*self.method.to_ascii_uppercase()).ok();
            head.method = method
                .filter(|method| matches!(method.as_str(), "GET" | "HEAD" | "PUT" | "POST" | "DELETE"))
                .ok_or_else(|| bad_request("The method must be GET, HEAD, PUT, POST or DELETE"))?;
            head.uri = uri;
            return Ok((origin, head));
        };
        let is_valid = cluster.len() <= 100 && cluster.bytes().all(|byte| byte.is_ascii_graphic());
        let cluster = HeaderValue::try_from(cluster).ok().filter(|_| is_valid);
        head.headers
            .insert("x-k8s-aws-id", cluster.ok_or_else(|| bad_request("The cluster name is not valid"))?);
        head.uri = http::Uri::from_static("/?Action=GetCallerIdentity&Version=2011-06-15");
        Ok((origin, head))
    }

    fn build_approval_payload(
        &self,
        origin: &Origin,
        head: &Parts,
        SigningScope { region, service, .. }: &SigningScope,
        presented: &str,
    ) -> ApprovalPayload {
        let (purpose, lifetime) = match &self.eks_cluster {
            Some(cluster) => (format!("A token for the EKS cluster {cluster}"), EKS_TOKEN_LIFETIME),
            None => ("A presigned URL".into(), self.lifetime),
        };
        let preview = format!(
            "{purpose}, valid for {} s. Anyone who has it can use it, also after a lock.\n\n\
             {} {}://{}{}\n\nSigned for {service} in {region}",
            lifetime.as_secs(),
            head.method,
            origin.scheme(),
            origin.authority(),
            head.uri,
        );
        let digest = sha256(&[preview.as_bytes(), derived::find_suffix(presented).as_bytes()]);
        ApprovalPayload { digest, preview, omitted_bytes: 0 }
    }

    fn sign_url(
        &self,
        permit: &Permit,
        origin: &Origin,
        head: &Parts,
        scope: &SigningScope,
        presented: &str,
    ) -> Result<String, Refusal> {
        let secret = match derived::find_aws_secret(permit, presented)? {
            Some(secret) => secret,
            None => permit.get_secret(&permit.key().name)?,
        };
        let lifetime = if self.eks_cluster.is_some() { EKS_URL_LIFETIME } else { self.lifetime };
        aws::presign_url(head, origin, scope, &get_signing_key(&secret)?, lifetime)
    }
}

fn bad_request(reason: &str) -> Refusal {
    Refusal::new(RefusalCode::BadRequest, reason)
}
