//! An interface adapter, its protection zone and its registered memory.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ops::Range;
use std::ptr;

use abi::dat::*;
use model::Fault;

use super::conf::DatEntry;
use super::environment::{self, EnvironmentVariable};
use super::registry::{DatHandle, Registration, call, library};
use crate::verbs::HostBuffer;

/// The header's `DAT_IA_FIELD_ALL`, a macro that bindgen cannot evaluate.
const ALL_FIELDS: DAT_IA_ATTR_MASK = 0x3f_ffff_ffff;

/// An open interface adapter, which is uDAPL's name for a device and port.
pub struct DatAdapter {
    pub(super) dat: &'static Dat,
    pub(super) raw: DAT_IA_HANDLE,
    pub(super) attributes: Box<DAT_IA_ATTR>,
    _registration: Registration,
}

// SAFETY: an adapter belongs to no thread, and is not `Sync`.
unsafe impl Send for DatAdapter {}

impl DatAdapter {
    /// Opens the adapter that `entry` describes. The provider sees `settings` in its environment.
    pub fn open(entry: &DatEntry, settings: &[EnvironmentVariable]) -> Result<Self, Fault> {
        let (dat, registration) = (library()?, Registration::new(entry)?);
        let (mut raw, mut errors) = (ptr::null_mut(), ptr::null_mut());
        let (name, major, minor) = (registration.name(), DAT_VERSION_MAJOR, DAT_VERSION_MINOR);
        // SAFETY: the name ends in NUL, and the two handles are only written.
        environment::with(settings, || unsafe {
            call!(dat, dat_ia_openv(name, 8, &mut errors, &mut raw, major, minor, DAT_FALSE))
        })?;
        let mut adapter =
            Self { dat, raw, attributes: Box::default(), _registration: registration };
        let attributes = &raw mut *adapter.attributes;
        // SAFETY: the adapter is open, and what is not asked for may be null.
        unsafe {
            call!(dat, dat_ia_query(raw, &mut errors, ALL_FIELDS, attributes, 0, ptr::null_mut()))?;
        }
        Ok(adapter)
    }

    /// The address that a client connects to. The ucm provider's only looks like IPv6: its port is
    /// a LID, and its flow label is a queue pair number in network byte order.
    pub fn address(&self) -> Option<SocketAddr> {
        let address = self.attributes.ia_address_ptr;
        // SAFETY: it is null or lives as long as the adapter, and its family gives its type.
        unsafe {
            match address.as_ref()?.sa_family.into() {
                libc::AF_INET => {
                    let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                    Some((Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()), 0).into())
                }
                libc::AF_INET6 => {
                    let v6 = address.cast::<libc::sockaddr_in6>().read_unaligned();
                    let (ip, port) = (v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port));
                    Some(SocketAddrV6::new(ip, port, v6.sin6_flowinfo, v6.sin6_scope_id).into())
                }
                _ => None,
            }
        }
    }
}

impl Drop for DatAdapter {
    fn drop(&mut self) {
        // SAFETY: we own the adapter. The call ends with an error, having closed it, because the
        // name is not one from libdat2's own reading of dat.conf.
        environment::with(&[], || unsafe {
            self.dat.dat_ia_close(self.raw, DAT_CLOSE_ABRUPT_FLAG)
        });
    }
}

/// uDAPL's equivalent of a protection domain.
pub struct ProtectionZone {
    pub(super) handle: DatHandle,
    pub(super) adapter: DatAdapter,
}

impl ProtectionZone {
    /// Makes the adapter's one zone, which then owns the adapter.
    pub fn new(adapter: DatAdapter) -> Result<Self, Fault> {
        let dat = adapter.dat;
        // SAFETY: the handle is dropped ahead of the adapter.
        let handle = unsafe {
            DatHandle::new(dat.dat_pz_free, |made| call!(dat, dat_pz_create(adapter.raw, made)))?
        };
        Ok(Self { handle, adapter })
    }

    /// Frees the zone, and returns the adapter still open.
    pub fn free(self) -> DatAdapter {
        self.adapter
    }
}

/// Registered memory that the other end cannot reach.
pub(super) struct LocalRegion {
    _handle: DatHandle,
    context: DAT_LMR_CONTEXT,
    pub buffer: HostBuffer,
}

impl LocalRegion {
    /// # Safety
    /// It is dropped ahead of the zone.
    pub unsafe fn new(
        zone: &ProtectionZone,
        buffer: HostBuffer,
        bytes: usize,
    ) -> Result<Self, Fault> {
        let (dat, adapter) = (zone.adapter.dat, zone.adapter.raw);
        let place = DAT_REGION_DESCRIPTION { for_va: buffer.at(&(0..bytes)).cast() };
        let rights = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
        let (mut context, mut remote_context, mut length, mut start) = (0, 0, 0, 0);
        // SAFETY: the buffer stays mapped until the region is freed.
        let handle = unsafe {
            DatHandle::new(dat.dat_lmr_free, |made| {
                call!(
                    dat,
                    dat_lmr_create(
                        adapter,
                        DAT_MEM_TYPE_VIRTUAL,
                        place,
                        bytes as DAT_VLEN,
                        zone.handle.raw,
                        rights,
                        DAT_VA_TYPE_VA,
                        made,
                        &mut context,
                        &mut remote_context,
                        &mut length,
                        &mut start,
                    )
                )
            })?
        };
        Ok(Self { _handle: handle, context, buffer })
    }

    pub fn segment(&self, range: &Range<usize>) -> DAT_LMR_TRIPLET {
        DAT_LMR_TRIPLET {
            virtual_address: self.buffer.at(range) as DAT_VADDR,
            segment_length: range.len().try_into().expect("a message is under 4 GiB"),
            lmr_context: self.context,
        }
    }
}
