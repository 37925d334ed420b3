//! Stand-ins for what the standard library and the libc crate would give the preloaded build.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[cfg(preloaded)]
pub mod os {
    pub use core::ffi as raw;
}

type pthread_mutex_t = [u64; if cfg!(target_arch = "aarch64") { 6 } else { 5 }];
type pthread_cond_t = [u64; 6];

#[cfg(preloaded)]
#[allow(dead_code)]
pub mod rdma {
    use super::{pthread_cond_t, pthread_mutex_t};

    // No hook looks inside a structure that holds an address.
    type sockaddr = u8;
    type sockaddr_in = u8;
    type sockaddr_in6 = u8;
    type sockaddr_storage = u8;

    include!("../../abi/src/generated/rdma.rs");
}

#[cfg(preloaded)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    crate::system::abort()
}

#[test]
fn the_locks_are_as_long_as_the_c_librarys() {
    assert_eq!(size_of::<pthread_mutex_t>(), size_of::<libc::pthread_mutex_t>());
    assert_eq!(size_of::<pthread_cond_t>(), size_of::<libc::pthread_cond_t>());
}
