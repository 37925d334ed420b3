//! The C layouts of rdma-core and uDAPL, and tables of their functions. Internal to rdmalens.
//!
//! [`rdma::Verbs`], [`rdma::Cm`] and [`dat::Dat`] each load one library at run time and hold
//! pointers to its functions. Everything else has its C name, so the libraries' manual pages are
//! its documentation.
//!
//! `cargo xtask bindings` writes `generated/` from the system's headers, which rdma-core and uDAPL
//! both offer under a BSD licence.

#![warn(missing_docs)]
#![allow(unsafe_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]

/// libibverbs, its providers libmlx5 and libefa, librdmacm and libibumad.
#[allow(missing_docs, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod rdma {
    use libc::{
        pthread_cond_t, pthread_mutex_t, sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage,
    };

    include!("generated/rdma.rs");
    include!("generated/libibverbs.rs");
    include!("generated/libibverbs_since_24.rs");
    include!("generated/libibverbs_since_34.rs");
    include!("generated/libmlx5.rs");
    include!("generated/libefa.rs");
    include!("generated/libibumad.rs");
    include!("generated/librdmacm.rs");
    include!("generated/librdmacm_since_23.rs");
}

/// libdat2, the uDAPL library.
#[allow(missing_docs, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod dat {
    use libc::{sockaddr, sockaddr_in6};

    include!("generated/dat.rs");
    include!("generated/libdat2.rs");
}
