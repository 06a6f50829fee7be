//! Classifies a request as a read, a write or the creation of lasting access.

mod path;
mod service;

use apollo_parser::cst::Definition;
use http::{
    HeaderName, Method,
    header::{ACCESS_CONTROL_REQUEST_METHOD, CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
};
pub(crate) use path::has_dot_segment;
use percent_encoding::percent_decode;
use sealpoint_credentials::presets;
use sealpoint_policy::Route;
use sealpoint_types::{Effect, Origin, Refusal};
use sealpoint_vault::PerCall;
use serde::{Deserialize, de::IgnoredAny};

use crate::{headers, request_body::RequestBody};

const MAX_GRAPHQL_DEPTH: usize = 100;

/// Reports a read as a write if the key treats both alike, because telling them apart can buffer the body.
pub(crate) async fn classify_request(
    route: &Route,
    origin: &Origin,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<Effect, Refusal> {
    if let Some(effect) = crate::aws::classify_effect(route, origin, head, body).await? {
        return Ok(effect);
    }
    let treats_reads_differently = route.key.read_only || route.key.per_call == PerCall::Writes;
    if let Some(service) = presets::find_service(&origin.host, &route.key) {
        let is_method_ambiguous = is_method_ambiguous(head);
        if service::creates_access(service, head, is_method_ambiguous)
            || service::names_access_mutation(service, head, body).await?
                && classify_by_protocol(head, body).await? != Effect::Read
        {
            return Ok(Effect::CreateAccess);
        }
        if !is_method_ambiguous && service::is_listed_read(service, head, &route.binding().path) {
            return Ok(Effect::Read);
        }
        if service.ignores_method {
            return Ok(Effect::Write);
        }
    }
    if treats_reads_differently { classify_by_protocol(head, body).await } else { Ok(Effect::Write) }
}

/// Fails closed: a request that is not recognized as a read is a write.
pub(crate) async fn classify_by_protocol(head: &Parts, body: &mut RequestBody) -> Result<Effect, Refusal> {
    let decoded_path = percent_decode(head.uri.path().as_bytes()).decode_utf8_lossy().to_ascii_lowercase();
    let last_segment = decoded_path.trim_end_matches('/').rsplit('/').next().unwrap_or("");
    let last_segment = headers::strip_parameters(last_segment);
    let is_graphql = matches!(last_segment, "graphql" | "graphql.json" | "gql")
        || decoded_path.contains("/graphql/") && last_segment.starts_with('v') && last_segment.len() <= 3;
    let is_read = match head.method {
        _ if is_method_ambiguous(head) => false,
        Method::GET | Method::HEAD | Method::OPTIONS => {
            let is_read_parameter =
                |(name, value): (std::borrow::Cow<'_, str>, std::borrow::Cow<'_, str>)| match &*name {
                    "query" if is_graphql => has_only_queries(&value),
                    "query" => {
                        !(value.contains("mutation") && value.contains('{')) || has_only_queries(&value)
                    }
                    name => !is_graphql || matches!(name, "variables" | "operationName"),
                };
            // Some GraphQL servers execute a body with any method. Other APIs (Elasticsearch) use one to search.
            parse_query(head).all(is_read_parameter) && (!is_graphql || body.peek().await?.0.is_empty())
        }
        Method::POST if head.uri.query().is_some() => false,
        Method::POST if is_graphql => is_graphql_read(head, body.peek().await?),
        Method::POST if last_segment.starts_with("git-") => {
            is_git_read(head, last_segment, body.peek().await?)
        }
        Method::POST if head.uri.path().ends_with("/info/lfs/objects/batch") => {
            is_lfs_download(head, body.peek().await?)
        }
        _ => false,
    };
    Ok(if is_read { Effect::Read } else { Effect::Write })
}

fn parse_query(head: &Parts) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes())
}

fn is_method_ambiguous(head: &Parts) -> bool {
    let is_method_override = |name: &HeaderName| {
        name != ACCESS_CONTROL_REQUEST_METHOD && name.as_str().replace('_', "-").contains("-method")
    };
    head.headers.keys().any(is_method_override)
        || parse_query(head).any(|(name, _)| name.eq_ignore_ascii_case("_method"))
        || headers::is_websocket(&head.headers)
}

fn is_lfs_download(head: &Parts, (body, is_complete): (&[u8], bool)) -> bool {
    /// A repeated or unknown field fails to parse: some servers match field names in any case.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Batch {
        operation: String,
        #[serde(rename = "objects")]
        _objects: IgnoredAny,
        #[serde(rename = "transfers")]
        _transfers: Option<IgnoredAny>,
        #[serde(rename = "ref")]
        _reference: Option<IgnoredAny>,
        #[serde(rename = "hash_algo")]
        _hash_algorithm: Option<IgnoredAny>,
    }
    is_complete
        && headers::has_item(&head.headers, &CONTENT_TYPE, "application/vnd.git-lfs+json")
        && serde_json::from_slice::<Batch>(body).is_ok_and(|batch| batch.operation == "download")
}

fn is_git_read(head: &Parts, service: &str, (body, is_complete): (&[u8], bool)) -> bool {
    let has_git_content_type =
        headers::has_item(&head.headers, &CONTENT_TYPE, &format!("application/x-{service}-request"));
    // Before a large push, git probes with a lone flush packet.
    let is_probe = is_complete && body == b"0000";
    let is_fetch = body.get(4..).is_some_and(|line| {
        [&b"want "[..], b"command=ls-refs", b"command=fetch"].iter().any(|start| line.starts_with(start))
    }) || headers::has_item(&head.headers, &CONTENT_ENCODING, "gzip");
    has_git_content_type
        && (service == "git-upload-pack" && (is_fetch || is_probe)
            || service == "git-receive-pack" && is_probe)
}

fn is_graphql_read(head: &Parts, (body, is_complete): (&[u8], bool)) -> bool {
    /// A repeated or unknown field, such as a persisted query's ID, fails to parse.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Operation {
        query: String,
        #[serde(rename = "variables")]
        _variables: Option<IgnoredAny>,
        #[serde(rename = "operationName")]
        _name: Option<IgnoredAny>,
    }
    let has_content_type =
        |kind| headers::list_items(&head.headers, &CONTENT_TYPE).map(headers::strip_parameters).eq([kind]);
    if !is_complete || head.headers.contains_key(CONTENT_ENCODING) {
        false
    } else if has_content_type("application/graphql") {
        str::from_utf8(body).is_ok_and(has_only_queries)
    } else if has_content_type("application/x-www-form-urlencoded")
        && body.iter().any(|byte| b"&=".contains(byte))
    {
        // curl sends JSON with this type by default; parsed as a form, it could hold a different operation.
        false
    } else if !has_content_type("application/json")
        && !has_content_type("application/x-www-form-urlencoded")
        && head.headers.contains_key(CONTENT_TYPE)
    {
        false
    } else if body.trim_ascii_start().starts_with(b"[") {
        serde_json::from_slice::<Vec<Operation>>(body)
            .is_ok_and(|batch| batch.iter().all(|operation| has_only_queries(&operation.query)))
    } else {
        serde_json::from_slice::<Operation>(body).is_ok_and(|operation| has_only_queries(&operation.query))
    }
}

fn has_only_queries(document: &str) -> bool {
    let tree = apollo_parser::Parser::new(document).recursion_limit(MAX_GRAPHQL_DEPTH).parse();
    tree.errors().next().is_none()
        && tree.document().definitions().all(|definition| match definition {
            Definition::OperationDefinition(operation) => {
                operation.operation_type().is_none_or(|kind| kind.query_token().is_some())
            }
            Definition::FragmentDefinition(_) => true,
            _ => false,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(method: &str, uri: &str, headers: &[(&str, &str)], body: &'static str) -> Effect {
        let request = headers
            .iter()
            .fold(http::Request::builder().method(method).uri(uri), |request, (name, value)| {
                request.header(*name, *value)
            });
        let head = request.body(()).unwrap().into_parts().0;
        futures_util::FutureExt::now_or_never(classify_by_protocol(
            &head,
            &mut RequestBody::from_bytes(body.into()),
        ))
        .unwrap()
        .unwrap()
    }

    #[test]
    fn dot_segments_are_found_at_any_depth_of_encoding() {
        for path in [
            "/a/../b",
            "/a/%2e%2E/b",
            "/a/%252e%252e%252fb",
            "/a/..;x/b",
            "/a/..%5cb",
            "/a/.",
            "/a/%c0%ae%c0%ae/",
            "/%u002e.",
        ] {
            assert!(has_dot_segment(path), "{path}");
        }
        for path in
            ["/@scope%2fname", "/a/.well-known/b", "/compare/a...b", "/100%25", "/caf%C3%A9", "/a/%zz"]
        {
            assert!(!has_dot_segment(path), "{path}");
        }
    }

    #[test]
    fn graphql_is_a_read_only_when_every_operation_is_a_query() {
        let post =
            |body| classify("POST", "/graphql", &[("content-type", "application/json; charset=utf-8")], body);
        assert_eq!(post(r#"{"query":"{ viewer { login } }"}"#), Effect::Read);
        assert_eq!(post(r#"[{"query":"query Q { a(b: \"mutation\") }","variables":{}}]"#), Effect::Read);
        for body in [
            r#"{"query":"mutation { drop }"}"#,
            r##"{"query":"# query\nmutation { drop }"}"##,
            r#"{"query":"query A { a } mutation B { b }","operationName":"B"}"#,
            r#"{"query":"mutation { drop }","query":"{ a }"}"#,
            r#"{"query":"{ a }","extensions":{"persistedQuery":{}}}"#,
            r#"[{"query":"{ a }"},{"query":"mutation { b }"}]"#,
            "not json",
        ] {
            assert_eq!(post(body), Effect::Write, "{body}");
        }
        assert_eq!(classify("GET", "/graphql?query=mutation%7Bdrop%7D", &[], ""), Effect::Write);
        for path in ["/graphql;x", "/v1/query"] {
            assert_eq!(
                classify("GET", &format!("{path}?query=%23%0Amutation%7Bdrop%7D"), &[], ""),
                Effect::Write
            );
        }
        assert_eq!(classify("GET", "/search?query=mutation+testing", &[], ""), Effect::Read);
        assert_eq!(classify("POST", "/issues", &[], r#"{"query":"{ a }"}"#), Effect::Write);
    }

    #[test]
    fn git_fetch_is_a_read_and_push_is_a_write() {
        let upload = [("content-type", "application/x-git-upload-pack-request")];
        let receive = [("content-type", "application/x-git-receive-pack-request")];
        assert_eq!(
            classify("POST", "/r.git/git-upload-pack", &upload, "0014command=ls-refs\n0000"),
            Effect::Read
        );
        assert_eq!(classify("POST", "/r.git/git-upload-pack", &[], "{}"), Effect::Write);
        assert_eq!(classify("POST", "/r.git/git-receive-pack", &receive, "00a0 old new ref"), Effect::Write);
    }

    #[test]
    fn method_override_is_a_write() {
        assert_eq!(classify("GET", "/a", &[], ""), Effect::Read);
        assert_eq!(classify("GET", "/a", &[("x-http-method-override", "DELETE")], ""), Effect::Write);
        assert_eq!(classify("OPTIONS", "/a", &[("x-http-method-override", "DELETE")], ""), Effect::Write);
        assert_eq!(classify("OPTIONS", "/a", &[("access-control-request-method", "PUT")], ""), Effect::Read);
        assert_eq!(classify("GET", "/a?_method=DELETE", &[], ""), Effect::Write);
    }
}
