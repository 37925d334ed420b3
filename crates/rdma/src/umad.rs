//! libibumad, which sends management datagrams (MADs) from an InfiniBand port.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::time::Duration;

use abi::rdma::{Umad, umad_ca_t, umad_port_t};
use model::Fault;
use model::fault::soname;
use model::machine::PortName;

use crate::ffi;

/// A management datagram, which always has this size.
pub type Mad = [u8; 256];

/// The most devices that libibumad lists.
const MOST_DEVICES: usize = 128;
/// The capability bit `IsSMdisabled`, of a port that has no queue pair 0.
const NO_MANAGEMENT_QUEUE: u32 = 0x400;
const PHYSICAL_LINK_UP: u32 = 5;
/// The Q_Key of every port's queue pair 1.
const GENERAL_SERVICES_KEY: u32 = 0x8001_0000;

fn library() -> Result<&'static Umad, Fault> {
    static LOADED: OnceLock<Umad> = OnceLock::new();
    // SAFETY: this soname has the signatures of the bindings, and `umad_init` takes no arguments.
    ffi::load(&LOADED, soname::UMAD, |name| unsafe {
        Umad::new(name).inspect(|it| _ = it.umad_init())
    })
}

/// A port of this machine, as libibumad sees it.
#[derive(Debug, Clone, Default)]
pub struct LocalPort {
    /// Its device and number.
    pub name: PortName,
    /// False for RoCE and iWARP.
    pub is_infiniband: bool,
    /// Whether its physical link is up, even if no subnet manager has made it active.
    pub has_link: bool,
    /// Whether it may send subnet management packets.
    pub has_management_queue: bool,
    /// Its port GUID.
    pub guid: u64,
    /// The LID and the service level at which its subnet manager is reached.
    pub manager: (u16, u8),
    /// Where the default partition is in its table. Switches are in no other.
    pub default_pkey_index: u16,
}

/// Every RDMA port of this machine.
pub fn local_ports() -> Result<Vec<LocalPort>, Fault> {
    let umad = library()?;
    let mut names = [[0; 20]; MOST_DEVICES];
    // SAFETY: the array has room for as many names as the call is told.
    let count = unsafe { umad.umad_get_cas_names(names.as_mut_ptr(), MOST_DEVICES as c_int) };
    let mut ports = Vec::new();
    for name in names.iter_mut().take(count.max(0) as usize) {
        name[19] = 0;
        let mut device = umad_ca_t::default();
        // With no device at all, the library lists a default name, which then fails here.
        // SAFETY: the name ends in 0, and `device` is ours to fill.
        if unsafe { umad.umad_get_ca(name.as_ptr(), &mut device) } < 0 {
            continue;
        }
        // SAFETY: each pointer is null, or valid until the device is released.
        let found = device.ports.iter().filter_map(|port| unsafe { port.as_ref() });
        ports.extend(found.map(|port| describe(&text(name), port)));
        // SAFETY: `umad_get_ca` filled it, and nothing refers to it any more.
        unsafe { umad.umad_release_ca(&mut device) };
    }
    Ok(ports)
}

fn describe(device: &str, port: &umad_port_t) -> LocalPort {
    let pkeys = match port.pkeys.is_null() {
        true => &[][..],
        // SAFETY: the library allocated this many.
        false => unsafe { std::slice::from_raw_parts(port.pkeys, port.pkeys_size as usize) },
    };
    // Full membership is preferred, since two limited members cannot talk to each other.
    let index = [0xffff, 0x7fff].iter().find_map(|key| pkeys.iter().position(|it| it == key));
    LocalPort {
        name: PortName { device: device.to_owned(), port: port.portnum as u8 },
        is_infiniband: ["InfiniBand", "IB"].contains(&&*text(&port.link_layer)),
        has_link: port.phys_state == PHYSICAL_LINK_UP,
        has_management_queue: u32::from_be(port.capmask) & NO_MANAGEMENT_QUEUE == 0,
        guid: u64::from_be(port.port_guid),
        manager: (port.sm_lid as u16, port.sm_sl as u8),
        default_pkey_index: index.unwrap_or(0) as u16,
    }
}

fn text(field: &[c_char]) -> String {
    field.iter().take_while(|&&it| it != 0).map(|&it| char::from(it.to_ne_bytes()[0])).collect()
}

/// The handle with which datagrams of one management class are sent.
#[derive(Debug, Clone, Copy)]
pub struct Agent(c_int);

/// Where a datagram goes.
#[derive(Debug, Clone, Copy)]
pub enum Destination {
    /// Along the directed route that the datagram itself holds.
    Directed,
    /// To queue pair 1 of a port.
    Lid {
        /// That port's LID.
        lid: u16,
        /// The service level to use.
        sl: u8,
        /// The partition, as an index into the sending port's table.
        pkey_index: u16,
    },
}

/// An open umad device, which belongs to one port.
pub struct MadPort {
    umad: &'static Umad,
    fd: c_int,
    /// The kernel's header and one datagram. The words keep the header aligned.
    buffer: Vec<u64>,
}

impl MadPort {
    /// Opens the port's umad device. The fault's errno is that of `open`, if it got so far.
    pub fn open(name: &PortName) -> Result<Self, Fault> {
        let umad = library()?;
        let device = CString::new(&*name.device).unwrap_or_default();
        // SAFETY: the name ends in 0.
        let fd = unsafe { umad.umad_open_port(device.as_ptr(), name.port.into()) };
        // The library returns EIO whenever `open` fails, and leaves the reason in errno.
        ffi::status("umad_open_port", if fd == -libc::EIO { -1 } else { fd.min(0) })?;
        // SAFETY: it takes no arguments. The size is settled once a port is open.
        let bytes = unsafe { umad.umad_size() } + size_of::<Mad>();
        Ok(Self { umad, fd, buffer: vec![0; bytes.div_ceil(8)] })
    }

    /// Registers as a client of a management class, which receives only the answers to its requests.
    pub fn register(&self, class: u8, version: u8) -> Result<Agent, Fault> {
        let no_methods = std::ptr::null_mut();
        // SAFETY: the port is open, and a client passes no mask of methods.
        let id = unsafe {
            self.umad.umad_register(self.fd, class.into(), version.into(), 0, no_methods)
        };
        ffi::status("umad_register", if id < 0 { -1 } else { 0 }).map(|()| Agent(id))
    }

    /// Sends a request once. If `timeout` passes without an answer, [`Self::receive`] returns it.
    pub fn send(
        &mut self,
        agent: Agent,
        to: Destination,
        mad: &Mad,
        timeout: Duration,
    ) -> Result<(), Fault> {
        let (lid, queue_pair, sl, key, pkey_index) = match to {
            Destination::Directed => (0xffff, 0, 0, 0, 0),
            Destination::Lid { lid, sl, pkey_index } => {
                (lid, 1, sl, GENERAL_SERVICES_KEY, pkey_index)
            }
        };
        self.buffer.fill(0);
        let (umad, buffer) = (self.umad, self.buffer.as_mut_ptr().cast::<c_void>());
        let (length, ms) = (size_of::<Mad>() as c_int, timeout.as_millis() as c_int);
        // SAFETY: the buffer has room for the header and one datagram.
        let sent = unsafe {
            umad.umad_get_mad(buffer).cast::<Mad>().write(*mad);
            umad.umad_set_addr(buffer, lid.into(), queue_pair, sl.into(), key as c_int);
            umad.umad_set_pkey(buffer, pkey_index.into());
            umad.umad_send(self.fd, agent.0, buffer, length, ms, 0)
        };
        ffi::status("umad_send", if sent < 0 { -1 } else { 0 })
    }

    /// Waits for the next datagram, and says whether it is an answer. If it is not, it is a request
    /// of ours that timed out, and only its header is valid. `None` if nothing came in time.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<(Mad, bool)>, Fault> {
        self.buffer.fill(0);
        let (umad, buffer) = (self.umad, self.buffer.as_mut_ptr().cast::<c_void>());
        let (mut length, ms) = (size_of::<Mad>() as c_int, timeout.as_millis().max(1) as c_int);
        // SAFETY: the buffer has room for the header and `length` bytes.
        let agent = unsafe { umad.umad_recv(self.fd, buffer, &mut length, ms) };
        if [libc::ETIMEDOUT, libc::EAGAIN, libc::EINTR].contains(&-agent) {
            return Ok(None);
        }
        ffi::status("umad_recv", agent.min(0))?;
        // SAFETY: all of the buffer is initialised.
        Ok(Some(unsafe {
            (umad.umad_get_mad(buffer).cast::<Mad>().read(), umad.umad_status(buffer) == 0)
        }))
    }
}

impl Drop for MadPort {
    fn drop(&mut self) {
        // SAFETY: the port is open, and closing it ends its agents too.
        unsafe { self.umad.umad_close_port(self.fd) };
    }
}
