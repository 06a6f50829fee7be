//! Queries Code Signing Services for a running process, by audit token.

use std::io;
use std::ptr::{self, NonNull};

use objc2_core_foundation::{CFArray, CFData, CFDictionary, CFRetained, CFString, CFType, Type};
use objc2_security::{
    SecCSFlags, SecCertificate, SecCode, SecRequirement, SecStaticCode, errSecCSUnsigned,
    kSecCSSigningInformation, kSecCodeInfoCertificates, kSecCodeInfoIdentifier, kSecCodeInfoTeamIdentifier,
    kSecGuestAttributeAudit,
};

use super::handle::Image;
use crate::executable::signer::Signer;

/// Matches code signed by Apple or with an Apple-issued certificate.
const APPLE_ANCHOR: &str = "anchor apple generic";
const NO_FLAGS: SecCSFlags = SecCSFlags(0);

pub(super) struct Signature {
    pub(super) signer: Signer,
    pub(super) identifier: Option<String>,
}

type SigningInformation = CFDictionary<CFString, CFType>;

impl Signature {
    /// Fails if the signature is invalid or the file on disk differs from the running code.
    #[allow(unsafe_code)]
    pub(super) fn from_image(image: &Image) -> io::Result<Signature> {
        let code = copy_running_code(image)?;
        match check_validity(&code, None) {
            0 => {}
            status if status == errSecCSUnsigned => {
                return Ok(Signature { signer: Signer::Unsigned, identifier: None });
            }
            status => return Err(status_to_error(status)),
        }
        let information = copy_signing_information(&code)?;
        // SAFETY: these are constants that the framework sets when it is loaded.
        let (team, identifier) = unsafe { (kSecCodeInfoTeamIdentifier, kSecCodeInfoIdentifier) };
        let get_string = |key| Some(information.get(key)?.downcast_ref::<CFString>()?.to_string());
        // A self-signed certificate can have any subject, so it is treated as ad hoc.
        let anchored = check_validity(&code, Some(&*create_requirement(APPLE_ANCHOR)?)) == 0;
        let signer = match read_authority(&information) {
            Some(authority) if anchored => Signer::Apple { authority, team: get_string(team) },
            _ => Signer::AdHoc,
        };
        Ok(Signature { signer, identifier: get_string(identifier) })
    }
}

#[allow(unsafe_code)]
fn copy_running_code(image: &Image) -> io::Result<CFRetained<SecCode>> {
    let token = CFData::from_bytes(&image.audit_token());
    // SAFETY: the key is a constant of the framework and takes a `CFData`. A `Copy` call returns ownership.
    unsafe {
        let attributes = CFDictionary::from_slices(&[kSecGuestAttributeAudit], &[&*token]);
        take_output_object(|code| {
            SecCode::copy_guest_with_attributes(None, Some(attributes.as_opaque()), NO_FLAGS, code)
        })
    }
}

#[allow(unsafe_code)]
fn create_requirement(text: &str) -> io::Result<CFRetained<SecRequirement>> {
    // SAFETY: a `Create` call returns ownership.
    unsafe {
        take_output_object(|output| {
            SecRequirement::create_with_string(&CFString::from_str(text), NO_FLAGS, output)
        })
    }
}

#[allow(unsafe_code)]
fn check_validity(code: &SecCode, requirement: Option<&SecRequirement>) -> i32 {
    // SAFETY: both are live objects of the right types.
    unsafe { code.check_validity(NO_FLAGS, requirement) }
}

/// Reads from the validated static code object, which `code` retains.
#[allow(unsafe_code)]
fn copy_signing_information(code: &SecCode) -> io::Result<CFRetained<SigningInformation>> {
    let flags = SecCSFlags(kSecCSSigningInformation);
    // SAFETY: both `Copy` calls return ownership, and the second a dictionary keyed by strings.
    unsafe {
        let static_code =
            take_output_object::<SecStaticCode>(|output| code.copy_static_code(NO_FLAGS, output.cast()))?;
        take_output_object(|output| SecCode::copy_signing_information(&static_code, flags, output.cast()))
    }
}

/// The subject of the signing certificate, which is first in the chain.
#[allow(unsafe_code)]
fn read_authority(information: &SigningInformation) -> Option<String> {
    // SAFETY: the key is a constant of the framework, and its value an array of certificates.
    unsafe {
        let chain = information.get(kSecCodeInfoCertificates)?.downcast::<CFArray>().ok()?;
        let leaf = CFRetained::cast_unchecked::<CFArray<SecCertificate>>(chain).get(0)?;
        Some(leaf.subject_summary()?.to_string())
    }
}

/// # Safety
///
/// If `call` returns 0, it must have stored an owned reference to a `T`.
#[allow(unsafe_code)]
unsafe fn take_output_object<T: Type>(
    call: impl FnOnce(NonNull<*mut T>) -> i32,
) -> io::Result<CFRetained<T>> {
    let mut object = ptr::null_mut();
    match (call(NonNull::from(&mut object)), NonNull::new(object)) {
        // SAFETY: the caller guarantees the type and the ownership.
        (0, Some(object)) => Ok(unsafe { CFRetained::from_raw(object) }),
        (status, _) => Err(status_to_error(status)),
    }
}

fn status_to_error(status: i32) -> io::Error {
    io::Error::other(format!("code signing error {status}"))
}
