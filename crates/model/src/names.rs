//! The derives that give an enum's variants one spelling in flags, text and JSON.

/// Wraps an ordinary enum, whose variants are then spelled in kebab case: `FetchAdd` is `fetch-add`.
///
/// Scripts rely on the spelling. To keep it when a variant is renamed, give the variant both
/// `#[serde(rename = "...")]` and `#[strum(serialize = "...")]`.
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $name:ident $variants:tt) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        #[strum(parse_err_ty = String, parse_err_fn = crate::names::expected::<Self>)]
        pub enum $name $variants

        impl $name {
            /// Every variant, in the order of declaration.
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            /// The spelling that flags, text and JSON use.
            pub fn name(self) -> &'static str {
                self.into()
            }
        }
    };
}

/// The error for text that names no variant of `T`.
pub(crate) fn expected<T: strum::VariantArray + std::fmt::Display>(_text: &str) -> String {
    let names: Vec<_> = T::VARIANTS.iter().map(T::to_string).collect();
    format!("expected one of: {}", names.join(", "))
}

#[cfg(test)]
mod tests {
    use crate::machine::LinkKind;
    use crate::transfer::Op;

    #[test]
    fn a_variant_has_one_spelling() {
        assert_eq!("Fetch-ADD".parse(), Ok(Op::FetchAdd));
        assert_eq!(format!("{:>10}", Op::FetchAdd), " fetch-add");
        for kind in LinkKind::ALL {
            assert_eq!(serde_json::to_value(kind).unwrap(), kind.name());
        }
        assert_eq!(
            "x".parse::<LinkKind>().unwrap_err(),
            "expected one of: infiniband, roce, iwarp"
        );
    }
}
