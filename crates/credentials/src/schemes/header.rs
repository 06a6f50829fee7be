//! A token in a named header, after an optional prefix.

use std::fmt;

use http::{HeaderName, request::Parts};
use sealpoint_types::Refusal;
use sealpoint_vault::Error;

use crate::{
    Credential, Descriptor, Injector, Parameter, Scheme, SecretField,
    request::{decode_header, set_sensitive_header},
};

static DESCRIPTOR: Descriptor = Descriptor {
    parameter: Some(Parameter {
        label: "Header, and any prefix",
        example: "X-Api-Key, or Authorization:Token",
    }),
    ..Descriptor::for_token("header", "Token in a header", "header:NAME[:PREFIX]")
};
const FRAMING_HEADERS: [&str; 7] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect"];

pub(crate) struct Header;

struct HeaderInjector {
    name: HeaderName,
    prefix: Option<String>,
}

impl Scheme for Header {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, parameter: Option<&str>) -> sealpoint_vault::Result<Option<Box<dyn Injector>>> {
        let parameter = parameter.unwrap_or_default();
        let (name, prefix) = parameter.split_once(':').unwrap_or((parameter, ""));
        let header =
            HeaderName::try_from(name.trim()).ok().filter(|name| !FRAMING_HEADERS.contains(&name.as_str()));
        let name = header.ok_or_else(|| {
            Error::Invalid(format!(
                "{name:?} is not a header that can carry a key. Write header:NAME[:PREFIX]"
            ))
        })?;
        let prefix = Some(prefix.trim().to_owned()).filter(|prefix| !prefix.is_empty());
        Ok(Some(Box::new(HeaderInjector { name, prefix })))
    }
}

impl Injector for HeaderInjector {
    fn find_presented(&self, head: &Parts, visit: &mut dyn FnMut(&str)) {
        head.headers.get_all(&self.name).iter().for_each(|value| visit(&decode_header(value)));
    }

    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal> {
        let token = credential.get_field(&SecretField::TOKEN)?;
        let value = self.prefix.as_ref().map_or_else(|| token.into(), |prefix| [prefix, " ", token].concat());
        set_sensitive_header(head, self.name.clone(), value)
    }
}

impl fmt::Display for HeaderInjector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", DESCRIPTOR.name, self.name)?;
        self.prefix.iter().try_for_each(|prefix| write!(f, ":{prefix}"))
    }
}
