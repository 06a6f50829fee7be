//! A token as the password of HTTP Basic authentication.

use std::fmt;

use http::{header::AUTHORIZATION, request::Parts};
use sealpoint_types::Refusal;
use sealpoint_vault::Error;

use crate::{
    Credential, Descriptor, Injector, Parameter, Scheme, SecretField,
    request::{encode_basic, set_sensitive_header},
};

static DESCRIPTOR: Descriptor = Descriptor {
    parameter: Some(Parameter { label: "User name", example: "x-access-token" }),
    ..Descriptor::for_token("basic", "Basic authentication", "basic:USER")
};

pub(crate) struct Basic;

struct BasicInjector {
    user: String,
}

impl Scheme for Basic {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, parameter: Option<&str>) -> sealpoint_vault::Result<Option<Box<dyn Injector>>> {
        let user = parameter
            .filter(|user| !user.contains(':'))
            .ok_or_else(|| Error::Invalid("write the scheme as basic:USER, with no colon in USER".into()))?;
        Ok(Some(Box::new(BasicInjector { user: user.into() })))
    }
}

impl Injector for BasicInjector {
    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal> {
        set_sensitive_header(
            head,
            AUTHORIZATION,
            encode_basic(&self.user, credential.get_field(&SecretField::TOKEN)?),
        )
    }
}

impl fmt::Display for BasicInjector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", DESCRIPTOR.name, self.user)
    }
}
