//! The numbers of the RDMA stack, and the words that programs print for them.

/// Wraps an enum of a C library's constants, whose variants are then spelled as there: `AddrError`
/// is `ADDR_ERROR`.
macro_rules! code_enum {
    ($(#[$meta:meta])* pub enum $name:ident $variants:tt) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
        #[repr(u32)]
        pub enum $name $variants

        impl $name {
            /// Every variant, in the order of their numbers.
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
        }
    };
}

pub mod cm;
pub mod dat;
pub mod errno;
pub mod events;
pub mod network_direct;
pub mod status;
pub mod vendor;
