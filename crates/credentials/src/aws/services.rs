//! The table in `services.txt`, which is generated from the API models of AWS's SDKs.

use std::{collections::HashMap, sync::LazyLock};

/// Ordered so that the greatest of a request's possible classes is the one to enforce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperationClass {
    Read,
    /// Changes nothing, and returns temporary credentials that the gateway can keep.
    IssuesCredentials,
    Write,
    /// Returns or creates a credential that the gateway cannot keep.
    CreatesAccess,
}

/// The APIs that share one signing name.
#[derive(Default)]
pub(super) struct Service {
    /// Whether an API identifies operations by method and path.
    pub(super) is_rest: bool,
    /// Whether an API identifies operations by name.
    pub(super) is_rpc: bool,
    /// Whether that name can be a parameter in the body.
    pub(super) is_query: bool,
    /// The operations whose class does not follow from the verb in their name.
    pub(super) named_operations: Vec<(OperationClass, &'static str)>,
    /// The methods and path templates of the operations whose class does not follow from their method.
    pub(super) rest_operations: Vec<(OperationClass, &'static str, &'static str)>,
    /// The host name prefixes that differ from the signing name.
    host_prefixes: Vec<&'static str>,
}

static SERVICES: LazyLock<HashMap<&str, Service>> = LazyLock::new(|| {
    let sections = include_str!("services.txt").split("\n[").filter_map(|section| section.split_once("]\n"));
    sections.map(|(name, lines)| (name, parse_service(lines))).collect()
});

pub(super) fn find_service(signing_name: &str) -> Option<&'static Service> {
    SERVICES.get(signing_name)
}

pub fn is_query_service(signing_name: &str) -> bool {
    find_service(signing_name).is_some_and(|service| service.is_query)
}

/// Finds the signing name of the longest listed prefix, such as `api.ecr`, that `labels` ends with.
pub(super) fn find_signing_name(labels: &str) -> Option<&'static str> {
    let ends_with =
        |prefix: &str| labels.strip_suffix(prefix).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let prefixes = SERVICES
        .iter()
        .flat_map(|(name, service)| service.host_prefixes.iter().map(move |prefix| (*prefix, *name)));
    prefixes
        .filter(|(prefix, _)| ends_with(prefix))
        .max_by_key(|(prefix, _)| prefix.len())
        .map(|(_, name)| name)
}

fn parse_service(lines: &'static str) -> Service {
    let mut service = Service::default();
    for (keyword, value) in lines.lines().filter_map(|line| line.split_once(' ')) {
        match (keyword, value) {
            ("protocol", "rest") => service.is_rest = true,
            ("protocol", "rpc") => service.is_rpc = true,
            ("protocol", _) => service.is_query = true,
            ("host", prefix) => service.host_prefixes.push(prefix),
            _ => match value.split_once(' ') {
                Some((method, path)) => service.rest_operations.push((parse_class(keyword), method, path)),
                None => service.named_operations.push((parse_class(keyword), value)),
            },
        }
    }
    service
}

fn parse_class(keyword: &str) -> OperationClass {
    match keyword {
        "read" => OperationClass::Read,
        "issues" => OperationClass::IssuesCredentials,
        "write" => OperationClass::Write,
        _ => OperationClass::CreatesAccess,
    }
}
