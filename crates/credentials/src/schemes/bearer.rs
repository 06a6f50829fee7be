//! A token in `Authorization: Bearer`.

use std::fmt;

use http::{header::AUTHORIZATION, request::Parts};
use sealpoint_types::Refusal;

use crate::{Credential, Descriptor, Injector, Scheme, SecretField, request::set_sensitive_header};

static DESCRIPTOR: Descriptor = Descriptor::for_token("bearer", "Bearer token", "bearer");

pub(crate) struct Bearer;

impl Scheme for Bearer {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, _: Option<&str>) -> sealpoint_vault::Result<Option<Box<dyn Injector>>> {
        Ok(Some(Box::new(Self)))
    }
}

impl Injector for Bearer {
    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal> {
        set_sensitive_header(
            head,
            AUTHORIZATION,
            ["Bearer ", credential.get_field(&SecretField::TOKEN)?].concat(),
        )
    }
}

impl fmt::Display for Bearer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(DESCRIPTOR.name)
    }
}
