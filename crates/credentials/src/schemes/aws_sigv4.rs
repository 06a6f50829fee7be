//! AWS Signature Version 4. The client's signature, made with the placeholder, is replaced by a real one.

use std::fmt;

use http::request::Parts;
use sealpoint_crypto::Secret;
use sealpoint_types::{Origin, Protocol, Refusal, RefusalCode};
use sealpoint_vault::{CredentialSecret, Error};

use crate::{
    Credential, Descriptor, Injector, Parameter, PlaceholderFormat, Prerequisite, Scheme, SecretField,
    SecretKind, VariableGroup,
    aws::{self, CREDENTIAL_PARAMETERS, SigningKey, SigningScope},
    request::decode_header,
};

const ACCESS_KEY_ID: SecretField = SecretField {
    kind: SecretKind::Identifier,
    aliases: &["aws_access_key_id"],
    ..SecretField::required("access_key_id", "Access key ID")
};
const SECRET_ACCESS_KEY: SecretField = SecretField {
    aliases: &["aws_secret_access_key"],
    ..SecretField::required("secret_access_key", "Secret access key")
};
const SESSION_TOKEN: SecretField = SecretField {
    aliases: &["aws_session_token"],
    ..SecretField::optional("session_token", "Session token")
};

static DESCRIPTOR: Descriptor = Descriptor {
    name: "aws-sigv4",
    title: "AWS signature",
    syntax: "aws-sigv4[:REGION:SERVICE]",
    protocol: Protocol::Http,
    parameter: Some(Parameter {
        label: "Region and service, if the host name lacks them",
        example: "us-east-1:s3",
    }),
    secret_fields: &[ACCESS_KEY_ID, SECRET_ACCESS_KEY, SESSION_TOKEN],
    option_fields: &[],
    uses_bindings: true,
    rotates_fields_separately: false,
    field_separator: Some(':'),
};
static VARIABLES: VariableGroup = VariableGroup {
    default_variable: "AWS_ACCESS_KEY_ID",
    prefix: "AWS_",
    placeholder_variables: &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    removed_variables: &["AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"],
    profile_variable: "AWS_PROFILE",
};

const ACCESS_KEY_ID_LENGTH: usize = 20;
const CONTENT_HASH_HEADER: &str = "x-amz-content-sha256";
/// Signature Version 3, and the token of IAM Identity Center's portal.
const CREDENTIAL_HEADERS: [&str; 2] = ["x-amzn-authorization", "x-amz-sso_bearer_token"];

pub(crate) struct AwsSigv4;

struct Signer {
    /// The region and service, overriding those of the client's signature and the host name.
    scope: Option<(String, String)>,
}

pub fn create_secret(
    access_key_id: &str,
    secret_access_key: Secret,
    session_token: Option<Secret>,
) -> CredentialSecret {
    let secret = SECRET_ACCESS_KEY
        .to_secret(secret_access_key)
        .with_identifier(ACCESS_KEY_ID.name, Secret::new(access_key_id));
    session_token.into_iter().fold(secret, |secret, token| secret.with_secret(SESSION_TOKEN.name, token))
}

/// Whether `secret` holds temporary credentials.
pub fn has_session_token(secret: &CredentialSecret) -> bool {
    secret.get(SESSION_TOKEN.name).is_some()
}

/// Whether `auth` is this scheme in its text form.
pub fn is_scheme_of(auth: &str) -> bool {
    auth.split(':').next() == Some(DESCRIPTOR.name)
}

/// The scope for which a binding with the scheme `auth` signs a request, or `None` for another scheme.
pub fn resolve_scope(auth: &str, head: &Parts, origin: &Origin) -> Option<SigningScope> {
    let parameter = is_scheme_of(auth).then(|| auth.split_once(':').map(|(_, parameter)| parameter))?;
    Some(Signer::parse(parameter).ok()?.resolve_scope(head, origin))
}

pub fn get_signing_key(secret: &CredentialSecret) -> Result<SigningKey<'_>, Refusal> {
    let get_field = |field: &SecretField| secret.get(field.name).map(Secret::expose);
    Ok(SigningKey {
        access_key_id: get_field(&ACCESS_KEY_ID).ok_or(RefusalCode::NoKey)?,
        secret_access_key: get_field(&SECRET_ACCESS_KEY).ok_or(RefusalCode::NoKey)?,
        session_token: get_field(&SESSION_TOKEN),
    })
}

impl Signer {
    fn parse(parameter: Option<&str>) -> sealpoint_vault::Result<Self> {
        let parse_scope = |scope: &str| match scope.split_once(':') {
            Some((region, service)) => Ok((region.into(), service.into())),
            None => Err(Error::Invalid(format!("{scope:?} is not REGION:SERVICE, such as us-east-1:s3"))),
        };
        Ok(Self { scope: parameter.filter(|scope| !scope.is_empty()).map(parse_scope).transpose()? })
    }

    fn resolve_scope(&self, head: &Parts, origin: &Origin) -> SigningScope {
        match &self.scope {
            Some((region, service)) => SigningScope::new(region, service),
            None => {
                SigningScope::from_signature(head).unwrap_or_else(|| SigningScope::from_host(&origin.host))
            }
        }
    }
}

impl Scheme for AwsSigv4 {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, parameter: Option<&str>) -> sealpoint_vault::Result<Option<Box<dyn Injector>>> {
        Ok(Some(Box::new(Signer::parse(parameter)?)))
    }

    fn get_placeholder_format<'a>(&self, secret: &'a CredentialSecret) -> PlaceholderFormat<'a> {
        PlaceholderFormat { prefix_source: secret.get(ACCESS_KEY_ID.name), length: ACCESS_KEY_ID_LENGTH }
    }

    fn variable_group(&self) -> Option<&'static VariableGroup> {
        Some(&VARIABLES)
    }
}

impl Injector for Signer {
    fn find_presented(&self, head: &Parts, visit: &mut dyn FnMut(&str)) {
        let is_credential =
            |name: &str| CREDENTIAL_PARAMETERS.iter().any(|other| name.eq_ignore_ascii_case(other));
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        query.filter(|(name, _)| is_credential(name)).for_each(|(_, value)| visit(&value));
        let headers = CREDENTIAL_HEADERS.iter().filter_map(|name| head.headers.get(*name));
        headers.for_each(|value| visit(&decode_header(value)));
    }

    /// A hash that the client declares is used as it is, so that the upload can stream.
    fn get_prerequisite(&self, head: &Parts) -> Result<Prerequisite, Refusal> {
        match get_declared_hash(head) {
            Some(hash) if hash.starts_with("STREAMING-AWS4") => Err(Refusal::new(
                RefusalCode::BadRequest,
                "Each chunk of this upload is signed with the placeholder. Turn chunked payload signing off in the SDK",
            )),
            Some(_) => Ok(Prerequisite::None),
            None => Ok(Prerequisite::BodyHash),
        }
    }

    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal> {
        let body_hash = credential.prerequisite.map(Secret::expose).or_else(|| get_declared_hash(head));
        let body_hash = body_hash.ok_or(RefusalCode::BadRequest)?.to_owned();
        let scope = self.resolve_scope(head, credential.origin);
        aws::sign_request(head, credential.origin, &scope, &get_signing_key(credential.secret)?, body_hash)
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(DESCRIPTOR.name)?;
        self.scope.iter().try_for_each(|(region, service)| write!(f, ":{region}:{service}"))
    }
}

fn get_declared_hash(head: &Parts) -> Option<&str> {
    head.headers.get(CONTENT_HASH_HEADER)?.to_str().ok()
}
