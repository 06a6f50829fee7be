//! The boxed body type of requests and responses.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use sealpoint_connector::BoxError;

pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;

pub(crate) fn box_body<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Body::new(http_body_util::BodyExt::map_err(body, Into::into))
}
