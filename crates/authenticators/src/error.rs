use sealpoint_vault::Error;

pub(crate) fn build_rejection_error(reason: impl ToString) -> Error {
    Error::Invalid(reason.to_string())
}
