//! Temporary AWS credentials in an XML or JSON response.

use std::time::Duration;

use sealpoint_credentials::schemes::aws_sigv4::create_secret;
use sealpoint_crypto::Secret;
use sealpoint_types::Refusal;
use serde_json::Value;

use super::store::{DerivedCredential, StoreCredential, withheld_error};

/// The longest lifetime that STS grants. Expiry is left to AWS, whose error an SDK recognizes.
const LIFETIME: Duration = Duration::from_hours(36);
/// The access key ID, the secret key and the session token, by their names in JSON.
const JSON_FIELDS: [&[&str]; 3] = [&["accesskeyid"], &["secretaccesskey", "secretkey"], &["sessiontoken"]];
const XML_ELEMENTS: [&str; 3] = ["AccessKeyId", "SecretAccessKey", "SessionToken"];

/// Returns `body` with a placeholder in each field of the credentials, or `None` if it has none.
pub(super) fn replace_credentials(
    body: &[u8],
    store: &mut StoreCredential,
) -> Result<Option<Vec<u8>>, Refusal> {
    if let Ok(mut json) = serde_json::from_slice(body) {
        return Ok(replace_in_json(&mut json, store)?.then(|| json.to_string().into_bytes()));
    }
    let text = String::from_utf8_lossy(body);
    if !text.to_ascii_lowercase().contains("secretaccesskey") {
        return Ok(None);
    }
    let values = XML_ELEMENTS.map(|name| find_only_element(&text, name));
    let [Some(id), Some(secret_key), Some(token)] = values else { return Err(format_error()) };
    let placeholder = store_fields([id, secret_key, token], store)?;
    let replaced =
        XML_ELEMENTS.iter().zip([id, secret_key, token]).fold(text.to_string(), |xml, (name, value)| {
            xml.replace(&format!("<{name}>{value}<"), &format!("<{name}>{placeholder}<"))
        });
    Ok(Some(replaced.into_bytes()))
}

fn find_only_element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let tag = format!("<{name}>");
    let (_, rest) = xml.split_once(&tag).filter(|(_, rest)| !rest.contains(&tag))?;
    Some(rest.split_once('<')?.0)
}

fn replace_in_json(json: &mut Value, store: &mut StoreCredential) -> Result<bool, Refusal> {
    let mut is_replaced = false;
    let children: Vec<_> = match json {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(object) => {
            let fields = JSON_FIELDS.map(|names| {
                let field = object.iter().find(|(name, _)| names.contains(&&*name.to_ascii_lowercase()));
                field.and_then(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
            });
            match fields {
                [Some(id), Some(secret_key), Some(token)] => {
                    let placeholder = store_fields([&id.1, &secret_key.1, &token.1], store)?;
                    object
                        .extend([id.0, secret_key.0, token.0].map(|name| (name, placeholder.clone().into())));
                    is_replaced = true;
                }
                [_, Some(_), _] => return Err(format_error()),
                _ => {}
            }
            object.values_mut().collect()
        }
        _ => Vec::new(),
    };
    for child in children {
        is_replaced |= replace_in_json(child, store)?;
    }
    Ok(is_replaced)
}

fn store_fields(fields: [&str; 3], store: &mut StoreCredential) -> Result<String, Refusal> {
    let [id, secret_key, token] = fields.map(str::trim);
    // The signer puts these in headers, and an XML entity would need decoding.
    let is_valid = |field: &&str| field.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'&');
    if ![id, secret_key, token].iter().all(is_valid) {
        return Err(format_error());
    }
    let secret = create_secret(id, Secret::new(secret_key), Some(Secret::new(token)));
    store(DerivedCredential::Aws(secret), Some(LIFETIME))
}

fn format_error() -> Refusal {
    withheld_error("it is not in the XML or JSON form of temporary AWS credentials")
}
