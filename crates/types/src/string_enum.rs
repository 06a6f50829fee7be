/// Declares enums whose variants have one snake_case name in the log, in JSON and on screen.
#[macro_export]
macro_rules! string_enum {
    ($($(#[$attribute:meta])* pub enum $name:ident { $($variants:tt)+ })+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        #[strum(parse_err_ty = $crate::UnknownVariant, parse_err_fn = $crate::UnknownVariant::new::<Self>)]
        pub enum $name { $($variants)+ }

        impl $name {
            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    )+};
}

/// The error from parsing a [`string_enum`].
#[derive(Debug, thiserror::Error)]
#[error("expected one of: {}", .0.join(", "))]
pub struct UnknownVariant(&'static [&'static str]);

impl UnknownVariant {
    pub fn new<T: strum::VariantNames>(_text: &str) -> Self {
        Self(T::VARIANTS)
    }
}
