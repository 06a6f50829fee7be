//! Reads what is needed of a request to classify its AWS operation.

use http::request::Parts;
use sealpoint_credentials::{
    aws::{self, OperationClass},
    schemes::aws_sigv4::resolve_scope,
};
use sealpoint_policy::Route;
use sealpoint_types::{Effect, Origin, Refusal};

use crate::request_body::RequestBody;

/// Returns `None` if `route` has another scheme, or if the request's method decides its class.
async fn classify_operation(
    route: &Route,
    origin: &Origin,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<Option<OperationClass>, Refusal> {
    let Some(scope) = resolve_scope(&route.binding().auth, head, origin) else { return Ok(None) };
    let (prefix, is_complete) =
        if aws::may_have_form_body(&scope.service, head) { body.peek().await? } else { (&[][..], false) };
    Ok(aws::classify_operation(&scope.service, head, is_complete.then_some(prefix)))
}

pub(crate) async fn classify_effect(
    route: &Route,
    origin: &Origin,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<Option<Effect>, Refusal> {
    Ok(classify_operation(route, origin, head, body).await?.map(|class| match class {
        // The issued credentials stay in the gateway, under the same key's rules.
        OperationClass::Read | OperationClass::IssuesCredentials => Effect::Read,
        OperationClass::Write => Effect::Write,
        OperationClass::CreatesAccess => Effect::CreateAccess,
    }))
}

/// Every operation of STS counts, so that one which is newer than the table is covered.
pub(crate) async fn may_issue_credentials(
    route: &Route,
    origin: &Origin,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<bool, Refusal> {
    let is_sts =
        resolve_scope(&route.binding().auth, head, origin).is_some_and(|scope| scope.service == "sts");
    Ok(is_sts
        || classify_operation(route, origin, head, body).await? == Some(OperationClass::IssuesCredentials))
}
