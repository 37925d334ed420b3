//! The one reader of a machine's files. It reads the live machine and a copy in the same way.

mod interfaces;
mod ports;
mod snapshot;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use model::machine::{PortName, is_software_driver};

use crate::files::{link_name, names_in, read};
use crate::pci::PciFunction;
use crate::topology::PciTopology;

/// The `sys` and `proc` folders beneath one root.
pub struct SystemTree {
    root: PathBuf,
    /// A server has hundreds of PCI functions, so they are listed only once, and only if needed.
    topology: OnceCell<PciTopology>,
}

impl SystemTree {
    pub fn live() -> Self {
        Self::at("/".as_ref())
    }

    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), topology: OnceCell::new() }
    }

    /// `path` has no leading slash.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    pub fn topology(&self) -> &PciTopology {
        self.topology.get_or_init(|| PciTopology::read(&self.path("sys/bus/pci/devices")))
    }

    pub fn device_folder(&self, device: &str) -> PathBuf {
        self.path("sys/class/infiniband").join(device)
    }

    pub fn port_folder(&self, name: &PortName) -> PathBuf {
        self.device_folder(&name.device).join(format!("ports/{}", name.port))
    }

    pub fn interface_folder(&self, interface: &str) -> PathBuf {
        self.path("sys/class/net").join(interface)
    }

    /// The kernel's RDMA devices, whether or not this process may use them.
    pub fn devices(&self) -> Vec<String> {
        names_in(self.path("sys/class/infiniband"))
    }

    pub fn driver(&self, device: &str) -> Option<String> {
        let folder = self.device_folder(device);
        // A software device has no driver link of its own, and the user may give it any name.
        match read(folder.join("node_desc")).as_deref() {
            Some("rxe") => Some("rxe".into()),
            Some("Software iWARP stack") => Some("siw".into()),
            _ => link_name(folder.join("device/driver")),
        }
    }

    pub fn is_software(&self, device: &str) -> bool {
        is_software_driver(self.driver(device).as_deref())
    }

    /// A software device has none. Its `device` link leads to the Ethernet adapter beneath it.
    pub fn pci_function(&self, device: &str) -> Option<PciFunction> {
        let function = PciFunction::behind(&self.device_folder(device).join("device"));
        function.filter(|_| !self.is_software(device))
    }

    /// The name of the device's file in /dev/infiniband, such as `uverbs0`.
    pub fn uverbs_file(&self, device: &str) -> Option<String> {
        let class = self.path("sys/class/infiniband_verbs");
        let is_its =
            |file: &String| read(class.join(file).join("ibdev")).as_deref() == Some(device);
        names_in(&class).into_iter().filter(|file| file != "abi_version").find(is_its)
    }
}

#[cfg(test)]
mod tests;
