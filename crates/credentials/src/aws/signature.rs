//! Removes a client's signature, and signs with SigV4 or SigV4a.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        self, PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation,
        SigningInstructions, SigningSettings, UriPathNormalizationMode,
    },
    sign::{v4, v4a},
};
use http::{HeaderName, request::Parts};
use sealpoint_types::{Origin, Refusal, RefusalCode};

use super::scope::{REGION_SET_HEADER, SigningScope};
use crate::request::{edit_query, percent_encode, set_sensitive_header};

/// The query or form parameters that hold an access key ID, in SigV4 and in SigV2.
pub const CREDENTIAL_PARAMETERS: [&str; 2] = ["X-Amz-Credential", "AWSAccessKeyId"];
const SIGV4_PARAMETERS: [&str; 8] = [
    "X-Amz-Algorithm",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Region-Set",
    "X-Amz-S3session-Token",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];
const SIGV2_PARAMETERS: [&str; 7] = [
    "Expires",
    "SecurityToken",
    "Signature",
    "SignatureMethod",
    "SignatureVersion",
    "Timestamp",
    "X-Amz-Security-Token",
];
const CONTENT_HASH_HEADER: &str = "x-amz-content-sha256";
/// Carries the session token of an S3 directory bucket.
const S3_SESSION_HEADER: &str = "x-amz-s3session-token";
/// Signing can triple a URL's length, and the signer panics above 64 KiB.
const MAX_URL_LENGTH: usize = 16 << 10;

pub struct SigningKey<'a> {
    pub(crate) access_key_id: &'a str,
    pub(crate) secret_access_key: &'a str,
    pub(crate) session_token: Option<&'a str>,
}

/// Replaces the client's signature with one in the `Authorization` header.
pub fn sign_request(
    head: &mut Parts,
    origin: &Origin,
    scope: &SigningScope,
    key: &SigningKey,
    body_hash: String,
) -> Result<(), Refusal> {
    let mut settings = SigningSettings::default();
    if head.headers.remove(CONTENT_HASH_HEADER).is_some() || scope.is_s3() {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    if head.headers.contains_key(S3_SESSION_HEADER) {
        settings.session_token_name_override = Some(S3_SESSION_HEADER);
    }
    remove_signature(head)?;
    let body = SignableBody::Precomputed(body_hash);
    let (new_headers, _) = compute_signature(head, origin, scope, key, body, settings)?.into_parts();
    new_headers.iter().try_for_each(|header| {
        set_sensitive_header(head, HeaderName::from_static(header.name()), header.value().into())
    })
}

/// Returns a URL for the unsigned request `head` that works without a key for `lifetime`.
pub fn presign_url(
    head: &Parts,
    origin: &Origin,
    scope: &SigningScope,
    key: &SigningKey,
    lifetime: Duration,
) -> Result<String, Refusal> {
    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(lifetime));
    let body = if scope.is_s3() { SignableBody::UnsignedPayload } else { SignableBody::Bytes(&[]) };
    let (_, parameters) = compute_signature(head, origin, scope, key, body, settings)?.into_parts();
    let pairs = parameters.iter().map(|(name, value)| format!("{name}={}", percent_encode(value)));
    let query: Vec<_> = head.uri.query().map(String::from).into_iter().chain(pairs).collect();
    Ok(format!("{}://{}{}?{}", origin.scheme(), origin.authority(), head.uri.path(), query.join("&")))
}

/// Removes a SigV2, SigV4 or SigV4a signature from the headers and the query.
pub fn remove_signature(head: &mut Parts) -> Result<(), Refusal> {
    for name in ["authorization", "x-amz-date", "x-amz-security-token", REGION_SET_HEADER, S3_SESSION_HEADER]
    {
        head.headers.remove(name);
    }
    let query = head.uri.query().unwrap_or("");
    let names: Vec<_> =
        url::form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name.into_owned()).collect();
    let mut removed = Vec::new();
    for (credential, others) in CREDENTIAL_PARAMETERS.iter().zip([&SIGV4_PARAMETERS[..], &SIGV2_PARAMETERS]) {
        if names.iter().any(|name| name.eq_ignore_ascii_case(credential)) {
            let is_listed =
                |name: &&str| others.iter().chain([credential]).any(|other| name.eq_ignore_ascii_case(other));
            removed.extend(names.iter().map(String::as_str).filter(is_listed));
        }
    }
    if removed.is_empty() { Ok(()) } else { edit_query(head, &removed, None) }
}

fn compute_signature(
    head: &Parts,
    origin: &Origin,
    scope: &SigningScope,
    key: &SigningKey,
    body: SignableBody,
    mut settings: SigningSettings,
) -> Result<SigningInstructions, Refusal> {
    let url = format!("{}://{}{}", origin.scheme(), origin.authority(), head.uri);
    if url.len() > MAX_URL_LENGTH {
        let reason = format!("The URL has {} bytes, and AWS signing is limited to 16 KiB", url.len());
        return Err(Refusal::new(RefusalCode::TooLarge, reason));
    }
    if scope.is_s3() {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    let session_token = key.session_token.map(String::from);
    let identity =
        Credentials::new(key.access_key_id, key.secret_access_key, session_token, None, "sealpoint").into();
    let (region, service, now) = (&scope.region, &scope.service, SystemTime::now());
    let params = if scope.is_sigv4a {
        let builder = v4a::SigningParams::builder().identity(&identity).region_set(region);
        builder.name(service).time(now).settings(settings).build().map_err(signing_error)?.into()
    } else {
        let builder = v4::SigningParams::builder().identity(&identity).region(region);
        builder.name(service).time(now).settings(settings).build().map_err(signing_error)?.into()
    };
    let signed_headers = head.headers.iter().filter_map(|(name, value)| {
        let is_signed = name.as_str().starts_with("x-amz")
            || matches!(name.as_str(), "content-type" | "content-md5" | "x-k8s-aws-id");
        Some((name.as_str(), str::from_utf8(value.as_bytes()).ok().filter(|_| is_signed)?))
    });
    let request = SignableRequest::new(head.method.as_str(), url, signed_headers, body);
    let output = request.and_then(|request| http_request::sign(request, &params)).map_err(signing_error)?;
    Ok(output.into_parts().0)
}

fn signing_error(reason: impl fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::BadRequest, format!("The request cannot be signed: {reason}"))
}
