//! Auth schemes and presets.
//!
//! A scheme is one module in `schemes`, implementing [`Scheme`], and one entry in [`SCHEMES`]. Other crates work
//! from its [`Descriptor`] and its [`Injector`]. This crate performs no I/O.

pub mod aws;
mod descriptor;
mod injector;
mod key;
mod placeholder;
pub mod presets;
mod registry;
mod request;
mod scheme;
pub mod schemes;
mod validation;

pub use descriptor::{Descriptor, OptionField, OptionKind, Parameter, SecretField, SecretKind};
pub use injector::{Credential, Injector, IssuedToken, Prerequisite, TokenExchange};
pub use key::{assign_default_variable, correct_placeholder, create_key};
pub use placeholder::{
    PLACEHOLDER_MARK, PlaceholderFormat, contains_placeholder, parse_optional_placeholder,
    to_optional_placeholder,
};
pub use registry::{
    Auth, DEFAULT_AUTH, SCHEMES, describe_syntax, find_scheme, find_scheme_for_secret, list_option_fields,
    list_secret_fields, parse_binding,
};
pub use request::decode_header;
pub use scheme::{Scheme, VariableGroup};
pub use validation::{validate_key, validate_options, validate_secret};
