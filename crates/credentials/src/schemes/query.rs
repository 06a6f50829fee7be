//! A token in a query parameter.

use std::fmt;

use http::request::Parts;
use sealpoint_types::Refusal;
use sealpoint_vault::Error;

use crate::{
    Credential, Descriptor, Injector, Parameter, Scheme, SecretField,
    request::{edit_query, find_query_values, percent_encode},
};

static DESCRIPTOR: Descriptor = Descriptor {
    parameter: Some(Parameter { label: "Parameter", example: "api_key" }),
    ..Descriptor::for_token("query", "Token in the query", "query:NAME")
};

pub(crate) struct Query;

struct QueryInjector {
    name: String,
}

impl Scheme for Query {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, parameter: Option<&str>) -> sealpoint_vault::Result<Option<Box<dyn Injector>>> {
        let name = parameter.filter(|name| !name.is_empty()).ok_or_else(|| {
            Error::Invalid("name the parameter that carries the key, as in query:NAME".into())
        })?;
        Ok(Some(Box::new(QueryInjector { name: name.into() })))
    }
}

impl Injector for QueryInjector {
    fn find_presented(&self, head: &Parts, visit: &mut dyn FnMut(&str)) {
        find_query_values(head, &self.name).for_each(|value| visit(&value));
    }

    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal> {
        let token = credential.get_field(&SecretField::TOKEN)?;
        let pair = format!("{}={}", percent_encode(&self.name), percent_encode(token));
        edit_query(head, &[&self.name], Some(&pair))
    }
}

impl fmt::Display for QueryInjector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", DESCRIPTOR.name, self.name)
    }
}
