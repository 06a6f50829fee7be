//! Classifies a request by its operation, in AWS's query, JSON, CBOR and REST protocols.

use http::{
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
};
use percent_encoding::percent_decode_str;

use super::services::{OperationClass, Service, find_service};

/// The same verbs as in scripts/list-aws-services.py.
const READ_VERBS: [&str; 8] = ["Describe", "Get", "Head", "List", "Lookup", "Query", "Scan", "Search"];

/// Whether [`classify_operation`] needs the body.
pub fn may_have_form_body(signing_name: &str, head: &Parts) -> bool {
    let has_form_type = list_content_types(head).any(|name| name.contains("x-www-form-urlencoded"));
    let is_untyped = !head.headers.contains_key(CONTENT_TYPE) && head.uri.path() == "/";
    find_service(signing_name)
        .is_some_and(|service| service.is_query || service.is_rpc && (has_form_type || is_untyped))
}

/// Returns `None` if the request's method decides its class. `body` is `None` if it is too large to read.
///
/// AWS accepts a signature only at the service that `signing_name` names, so the client cannot choose the table.
/// A request can name several operations, and AWS does not say which one it runs: the greatest class counts.
pub fn classify_operation(signing_name: &str, head: &Parts, body: Option<&[u8]>) -> Option<OperationClass> {
    let unlisted = Service::default();
    let service = find_service(signing_name).unwrap_or(&unlisted);
    let rest_class = classify_rest_operation(service, head);
    let mut names = list_action_parameters(head.uri.query().unwrap_or("").as_bytes(), service.is_rpc);
    if !service.is_rpc {
        let has_write_name = names.iter().any(|name| !has_read_verb(name));
        return combine_classes(
            rest_class.into_iter().chain(has_write_name.then_some(OperationClass::Write)),
        );
    }

    let listed_classes = service.named_operations.iter().map(|(class, _)| *class);
    let unknown_class = combine_classes(listed_classes.chain([OperationClass::Write]).chain(rest_class));
    if may_have_form_body(signing_name, head) {
        let Some(form) = body.filter(|body| is_plain_text(head, body)) else {
            return unknown_class;
        };
        names.extend(list_action_parameters(form, true));
    }
    for target in head.headers.get_all("x-amz-target") {
        let target = String::from_utf8_lossy(target.as_bytes());
        names.extend(target.split(',').map(strip_namespace));
    }
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let cbor_name = path.strip_prefix("/service/").and_then(|rest| rest.rsplit_once("/operation/"));
    names.extend(cbor_name.map(|(_, name)| strip_namespace(name.trim_end_matches('/'))));

    let is_rpc_request = !service.is_rest || path == "/" || cbor_name.is_some();
    match combine_classes(names.iter().map(|name| classify_name(service, name))) {
        None if is_rpc_request => unknown_class,
        Some(OperationClass::Read) if !is_rpc_request => rest_class,
        named_class => combine_classes(named_class.into_iter().chain(rest_class)),
    }
}

/// Returns the greatest class. A request that may be a write or issue credentials fits the handling of neither.
fn combine_classes(classes: impl Iterator<Item = OperationClass>) -> Option<OperationClass> {
    classes.reduce(|first, second| match (first.min(second), first.max(second)) {
        (OperationClass::IssuesCredentials, OperationClass::Write) => OperationClass::CreatesAccess,
        (_, greatest) => greatest,
    })
}

fn list_content_types(head: &Parts) -> impl Iterator<Item = String> {
    let values = head.headers.get_all(CONTENT_TYPE).into_iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase())
}

/// Whether the server reads the same parameters in `body` as [`list_action_parameters`] does.
fn is_plain_text(head: &Parts, body: &[u8]) -> bool {
    let is_cbor = list_content_types(head).eq(["application/cbor"]);
    let has_other_encoding = |name: String| {
        name.contains("multipart") || name.split("charset").skip(1).any(|rest| !rest.contains("utf-8"))
    };
    !head.headers.contains_key(CONTENT_ENCODING)
        && !list_content_types(head).any(has_other_encoding)
        && (is_cbor || !body.contains(&0))
}

fn list_action_parameters(form: &[u8], is_rpc: bool) -> Vec<String> {
    let is_action = |name: &str| {
        name == "Action"
            || is_rpc && ["action", "operation"].iter().any(|other| name.trim().eq_ignore_ascii_case(other))
    };
    let pairs = form.split(|byte| *byte == b';').flat_map(url::form_urlencoded::parse);
    pairs.filter(|(name, _)| is_action(name)).map(|(_, value)| strip_namespace(&value)).collect()
}

fn strip_namespace(name: &str) -> String {
    name.rsplit(['.', '#']).next().unwrap_or(name).trim().into()
}

fn has_read_verb(name: &str) -> bool {
    let name = name.strip_prefix("Batch").unwrap_or(name);
    name.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && READ_VERBS
            .iter()
            .filter_map(|verb| name.strip_prefix(verb))
            .any(|noun| !noun.starts_with(|c: char| c.is_ascii_lowercase()))
}

fn classify_name(service: &Service, name: &str) -> OperationClass {
    match service.named_operations.iter().find(|(_, listed)| listed.eq_ignore_ascii_case(name)) {
        Some((class, _)) => *class,
        None if has_read_verb(name) => OperationClass::Read,
        None => OperationClass::Write,
    }
}

/// A read must match as it is sent. Any other class also matches as a lenient server would normalize the path.
fn classify_rest_operation(service: &Service, head: &Parts) -> Option<OperationClass> {
    let (path, query) = (head.uri.path(), head.uri.query().unwrap_or(""));
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let has_parameter = |expected: &str| {
        let (name, value) = expected.split_once('=').unwrap_or((expected, ""));
        url::form_urlencoded::parse(query.as_bytes())
            .any(|pair| pair.0 == name && (value.is_empty() || pair.1 == value))
    };
    let matches = service.rest_operations.iter().filter(|(class, method, template)| {
        let (template, parameters) = template.split_once('?').unwrap_or((template, ""));
        head.method == **method
            && parameters.split_terminator('&').all(has_parameter)
            && match class {
                OperationClass::Read => !path.contains("//") && matches_template(template, path, str::eq),
                _ => [path, &decoded]
                    .iter()
                    .any(|path| matches_template(template, path, str::eq_ignore_ascii_case)),
            }
    });
    matches.map(|(class, ..)| *class).max()
}

/// In `template`, `*` stands for one segment and `**` for the remaining ones.
fn matches_template(template: &str, path: &str, is_equal: fn(&str, &str) -> bool) -> bool {
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    for expected in template.split('/').filter(|segment| !segment.is_empty()) {
        match segments.next() {
            Some(_) if expected == "**" => return true,
            Some(segment) if expected == "*" || is_equal(expected, segment) => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::{OperationClass::*, *};

    fn classify(service: &str, request: &str, target: &str, body: Option<&str>) -> Option<OperationClass> {
        let (method, uri) = request.split_once(' ').unwrap();
        let mut head = http::Request::builder().method(method).uri(uri).body(()).unwrap().into_parts().0;
        if !target.is_empty() {
            head.headers.insert("x-amz-target", target.parse().unwrap());
        }
        classify_operation(service, &head, body.map(str::as_bytes))
    }

    #[test]
    fn operation_decides_the_class() {
        for (service, request, target, body, expected) in [
            ("ec2", "GET /?Action=TerminateInstances", "", "", Some(Write)),
            ("ec2", "POST /", "", "Action=DescribeInstances&Version=1", Some(Read)),
            ("sts", "POST /", "", "Action=AssumeRole", Some(IssuesCredentials)),
            ("iam", "POST /", "", "Action=CreateAccessKey", Some(CreatesAccess)),
            ("dynamodb", "POST /", "DynamoDB_20120810.BatchGetItem", "{}", Some(Read)),
            ("dynamodb", "POST /", "DynamoDB_20120810.PutItem", "{}", Some(Write)),
            ("ecr", "POST /", "Registry.GetAuthorizationToken", "{}", Some(CreatesAccess)),
            ("states", "POST /", "AWSStepFunctions.GetActivityTask", "{}", Some(Write)),
            ("monitoring", "POST /service/Granite/operation/ListMetrics", "", "", Some(Read)),
            ("batch", "POST /v1/describejobs", "", "{}", Some(Read)),
            ("batch", "POST /v1/submitjob", "", "{}", None),
            ("s3", "GET /bucket/key?action=delete", "", "", None),
            ("s3express", "GET /?session", "", "", Some(IssuesCredentials)),
        ] {
            assert_eq!(
                classify(service, request, target, Some(body)),
                expected,
                "{service} {request} {body}"
            );
        }
    }

    #[test]
    fn name_of_a_read_does_not_hide_another_operation() {
        for (service, request, target, body, expected) in [
            ("ec2", "POST /?Action=DescribeVpcs", "", Some("Action=DeleteVpc"), Some(Write)),
            ("ec2", "POST /", "", Some("Action=DescribeVpcs;%41ction=DeleteVpc"), Some(Write)),
            ("sqs", "POST /", "AmazonSQS.ListQueues", Some("Action=DeleteQueue"), Some(Write)),
            ("sts", "POST /", "Other", Some("Action=AssumeRole"), Some(CreatesAccess)),
            ("iam", "POST /?Action=GetUser", "", None, Some(CreatesAccess)),
            ("iam", "GET /other?operation=createaccesskey", "", Some(""), Some(CreatesAccess)),
            ("s3", "POST /bucket?delete&Action=GetObject", "S3.GetObject", Some(""), None),
            ("bedrock", "POST /model/m/invoke", "Bedrock.GetModel", Some(""), None),
            ("codeartifact", "POST //v1/authorization%2Dtoken/", "", Some(""), Some(CreatesAccess)),
        ] {
            assert_eq!(classify(service, request, target, body), expected, "{service} {request} {body:?}");
        }
    }
}
