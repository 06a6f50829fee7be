//! The region and service for which a request is signed.

use http::{header::AUTHORIZATION, request::Parts};
use sealpoint_types::strip_aws_domain;

use super::services::find_signing_name;
use crate::request::find_query_values;

pub(super) const REGION_SET_HEADER: &str = "x-amz-region-set";
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Debug, PartialEq)]
pub struct SigningScope {
    /// For SigV4a, a comma-separated list that may contain wildcards.
    pub region: String,
    pub service: String,
    pub is_sigv4a: bool,
}

impl SigningScope {
    pub fn new(region: &str, service: &str) -> Self {
        Self { region: region.into(), service: service.into(), is_sigv4a: false }
    }

    /// The scope of the client's signature, which is `ID/DATE/REGION/SERVICE/aws4_request`. SigV4a omits the
    /// region there, and has a header or parameter for it.
    pub fn from_signature(head: &Parts) -> Option<Self> {
        let get_header = |name: &str| head.headers.get(name)?.to_str().ok();
        let header = get_header(AUTHORIZATION.as_str()).and_then(|value| value.split_once("Credential="));
        let credential = (header.map(|(_, credential)| credential.into()))
            .or_else(|| find_query_values(head, "X-Amz-Credential").next())?;
        let parts: Vec<_> = credential.split_once("/aws4_request")?.0.split('/').collect();
        let scope = match parts[..] {
            [_, _, region, service] => Self::new(region, service),
            [_, _, service] => {
                let region_set = (get_header(REGION_SET_HEADER).map(Into::into))
                    .or_else(|| find_query_values(head, "X-Amz-Region-Set").next())?;
                Self { is_sigv4a: true, ..Self::new(&region_set, service) }
            }
            _ => return None,
        };
        let is_valid =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.*, ".contains(&byte));
        (is_valid(&scope.region) && is_valid(&scope.service)).then_some(scope)
    }

    /// Parses `[BUCKET.]SERVICE[-fips][.dualstack][.REGION].DOMAIN`. A host outside AWS is taken for an S3 server.
    pub fn from_host(host: &str) -> Self {
        let name = strip_aws_domain(host).unwrap_or("s3");
        if name.ends_with(".accesspoint.s3-global") {
            return Self { is_sigv4a: true, ..Self::new("*", "s3") };
        }
        let labels = name.split('.').filter(|label| *label != "dualstack");
        let mut labels: Vec<_> = labels.map(|label| label.trim_end_matches("-fips")).collect();
        let is_region =
            |label: &str| label.matches('-').count() >= 2 && label.ends_with(|c: char| c.is_ascii_digit());
        if let Some(region) =
            labels.last().and_then(|label| label.strip_prefix("s3-")).filter(|rest| is_region(rest))
        {
            return Self::new(region, "s3");
        }
        let offset = labels.iter().rev().take(2).position(|label| is_region(label));
        let offset = offset.filter(|offset| *offset == 0 || labels.last() != Some(&"s3"));
        let region = offset.map_or(DEFAULT_REGION, |offset| labels.remove(labels.len() - 1 - offset));
        let service = find_signing_name(&labels.join(".")).or(labels.last().copied());
        Self::new(region, service.unwrap_or("s3"))
    }

    /// Whether the service has S3's rules for paths and payload hashes.
    pub fn is_s3(&self) -> bool {
        matches!(&*self.service, "s3" | "s3express" | "s3-outposts" | "s3-object-lambda")
    }
}

#[cfg(test)]
mod tests {
    use super::SigningScope;

    #[test]
    fn scope_is_inferred_from_the_host() {
        for (host, region, service) in [
            ("sts.amazonaws.com", "us-east-1", "sts"),
            ("sts-fips.us-gov-west-1.api.aws", "us-gov-west-1", "sts"),
            ("my.bucket.s3.eu-west-1.amazonaws.com", "eu-west-1", "s3"),
            ("bucket.s3-eu-west-1.amazonaws.com", "eu-west-1", "s3"),
            ("my-data-2.s3.amazonaws.com", "us-east-1", "s3"),
            ("search-x.us-west-2.es.amazonaws.com", "us-west-2", "es"),
            ("api.ecr.cn-north-1.amazonaws.com.cn", "cn-north-1", "ecr"),
            ("bedrock-runtime.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1", "bedrock"),
            ("email.eu-west-1.amazonaws.com", "eu-west-1", "ses"),
            ("minio.example.com", "us-east-1", "s3"),
        ] {
            assert_eq!(SigningScope::from_host(host), SigningScope::new(region, service), "{host}");
        }
    }
}
