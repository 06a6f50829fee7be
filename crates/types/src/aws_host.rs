//! Host names in the domains of AWS.

/// The IPv4 and dual-stack domains of each partition.
const DOMAINS: [&str; 14] = [
    ".amazonaws.com",
    ".api.aws",
    ".amazonaws.com.cn",
    ".api.amazonwebservices.com.cn",
    ".amazonaws.eu",
    ".api.amazonwebservices.eu",
    ".c2s.ic.gov",
    ".api.aws.ic.gov",
    ".sc2s.sgov.gov",
    ".api.aws.scloud",
    ".cloud.adc-e.uk",
    ".api.cloud-aws.adc-e.uk",
    ".csp.hci.ic.gov",
    ".api.aws.hci.ic.gov",
];
const EKS_CLUSTER_ID_LENGTH: usize = 32;

/// Returns the labels of `host` before an AWS domain, or `None` for a host in another domain.
pub fn strip_aws_domain(host: &str) -> Option<&str> {
    DOMAINS.iter().find_map(|domain| host.strip_suffix(domain))
}

/// Whether `host` is an EKS cluster, a load balancer or an EC2 instance. Any customer of AWS can run one, with
/// a certificate of its own, and none accepts an AWS signature.
pub fn is_aws_customer_host(host: &str) -> bool {
    let Some(name) = strip_aws_domain(host) else { return false };
    let is_cluster_id = |label: &str| {
        label.len() == EKS_CLUSTER_ID_LENGTH && label.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let labels: Vec<_> = name.split('.').collect();
    // A bucket's name can contain any of the labels below, and precedes the label `s3`.
    let is_bucket = labels.iter().skip(1).any(|label| label.starts_with("s3"));
    match labels[..] {
        _ if is_bucket => false,
        [_, .., "eks" | "elb" | "compute" | "compute-1"] | [_, .., "elb" | "eks-cluster", _] => true,
        [id, _, ..] => is_cluster_id(id) && host.contains(".api."),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::is_aws_customer_host;

    #[test]
    fn customer_hosts_are_distinguished_from_service_endpoints() {
        for host in [
            "0123456789abcdef0123456789abcdef.gr7.us-east-1.eks.amazonaws.com",
            "0123456789abcdef0123456789abcdef.yl4.cn-north-1.eks.amazonaws.com.cn",
            "0123456789abcdef0123456789abcdef.gr7.us-east-1.api.aws",
            "web-1.eu-west-1.elb.amazonaws.com",
            "web-1.elb.eu-west-1.amazonaws.com",
            "ec2-192-0-2-1.compute-1.amazonaws.com",
        ] {
            assert!(is_aws_customer_host(host), "{host}");
        }
        for host in [
            "eks.us-east-1.amazonaws.com",
            "eks.us-east-1.api.aws",
            "logs.elb.s3.amazonaws.com",
            "0123456789abcdef0123456789abcdef.s3.amazonaws.com",
            "web.eks.example.com",
        ] {
            assert!(!is_aws_customer_host(host), "{host}");
        }
    }
}
