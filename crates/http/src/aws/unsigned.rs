//! Requests to AWS that have no signature in their headers or query.

use http::{
    Method,
    header::{CONTENT_TYPE, USER_AGENT},
    request::Parts,
};
use sealpoint_credentials::{aws::CREDENTIAL_PARAMETERS, contains_placeholder, schemes::aws_sigv4};
use sealpoint_policy::RoutingTable;
use sealpoint_types::{Origin, Protocol, Refusal, strip_aws_domain};

use crate::{headers, request_body::RequestBody};

/// The access key ID in a form, such as that of a browser upload to S3.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FormCredential {
    Placeholder,
    ClientOwned,
}

/// Whether a request without a credential in its head is to be forwarded as it is: its form has a credential, or
/// it is anonymous on purpose. An SDK signs whenever it has credentials, and AWS's domains serve public files.
pub(crate) async fn needs_no_key(
    origin: &Origin,
    head: &Parts,
    body: &mut RequestBody,
    routing_table: &RoutingTable,
) -> Result<bool, Refusal> {
    let routes = || routing_table.find_routes(Protocol::Http, &origin.host, origin.port);
    if routes().next().is_none() || !routes().all(|route| aws_sigv4::is_scheme_of(&route.binding().auth)) {
        return Ok(false);
    }
    let is_under_wildcard = strip_aws_domain(&origin.host).is_some()
        && routes().all(|route| route.binding().origin.host.starts_with('*'));
    Ok(match find_form_credential(head, body).await? {
        Some(credential) => credential == FormCredential::ClientOwned,
        None => is_under_wildcard || is_from_sdk(head),
    })
}

pub(crate) async fn find_form_credential(
    head: &Parts,
    body: &mut RequestBody,
) -> Result<Option<FormCredential>, Refusal> {
    let has_type =
        |name| head.method == Method::POST && headers::has_item(&head.headers, &CONTENT_TYPE, name);
    let is_credential =
        |name: &str| CREDENTIAL_PARAMETERS.iter().any(|other| name.eq_ignore_ascii_case(other));
    let value = if has_type("application/x-www-form-urlencoded") {
        let mut pairs = url::form_urlencoded::parse(body.peek().await?.0);
        pairs.find(|(name, _)| is_credential(name)).map(|(_, value)| value.into_owned())
    } else if has_type("multipart/form-data") {
        let text = String::from_utf8_lossy(body.peek().await?.0);
        // S3 ignores the fields after the file.
        let fields = text.split("; name=\"").skip(1).filter_map(|field| field.split_once('"'));
        let field = fields.take_while(|(name, _)| *name != "file").find(|(name, _)| is_credential(name));
        field.map(|(_, value)| value.to_owned())
    } else {
        None
    };
    Ok(value.map(|value| match contains_placeholder(&value) {
        true => FormCredential::Placeholder,
        false => FormCredential::ClientOwned,
    }))
}

fn is_from_sdk(head: &Parts) -> bool {
    let user_agent = head.headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or("");
    head.headers.contains_key("amz-sdk-invocation-id")
        || ["aws-cli/", "aws-sdk-", "Botocore/"].iter().any(|product| user_agent.contains(product))
}
