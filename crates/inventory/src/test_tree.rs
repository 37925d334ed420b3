//! Writes a synthetic PCI tree, laid out as the kernel does.

use std::cell::Cell;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::pci::PciFunction;
use crate::tree::SystemTree;

/// A function's vendor id, its device id, and its class with the subclass.
pub type PciIdentity = (u16, u16, u16);
pub const BRIDGE: PciIdentity = (0x1000, 0xc030, 0x0604);
pub const GPU: PciIdentity = (0x10de, 0x2330, 0x0302);
pub const CONNECTX_7: PciIdentity = (0x15b3, 0x1021, 0x0207);
pub const CONNECTX_8: PciIdentity = (0x15b3, 0x1023, 0x0207);
pub const DMA_FUNCTION: PciIdentity = (0x15b3, 0x2100, 0x0801);

pub struct TestTree {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    last_bus: Cell<u8>,
}

pub fn write(folder: &Path, file: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(file);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

pub fn link(from: &Path, to: &Path) {
    std::fs::create_dir_all(from.parent().unwrap()).unwrap();
    symlink(to, from).unwrap();
}

/// `which` is `current` or `max`.
pub fn set_link(function: &PciFunction, which: &str, speed: &str, lanes: u8) {
    write(&function.folder, &format!("{which}_link_speed"), format!("{speed} GT/s PCIe\n"));
    write(&function.folder, &format!("{which}_link_width"), format!("{lanes}\n"));
}

/// ACS is the second capability, so that the list must be followed.
pub fn set_acs(function: &PciFunction, control: u16) {
    let mut space = vec![0; 4096];
    space[0x100..0x104].copy_from_slice(&(0x148 << 20 | 1u32).to_le_bytes());
    space[0x148] = 0x0d;
    space[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
    write(&function.folder, "config", space);
}

impl TestTree {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        Self { _folder: folder, root, last_bus: Cell::new(0) }
    }

    /// A new reader, which has remembered nothing of the tree yet.
    pub fn system(&self) -> SystemTree {
        SystemTree::at(&self.root)
    }

    fn function(&self, folder: PathBuf, (vendor, device, class): PciIdentity) -> PciFunction {
        write(&folder, "vendor", format!("{vendor:#06x}\n"));
        write(&folder, "device", format!("{device:#06x}\n"));
        write(&folder, "class", format!("{class:#06x}00\n"));
        let function = PciFunction { folder };
        link(&self.root.join("sys/bus/pci/devices").join(function.address()), &function.folder);
        set_link(&function, "current", "32.0", 16);
        set_link(&function, "max", "32.0", 16);
        set_acs(&function, 0);
        function
    }

    /// Adds function 0 of a new card, on a bus of its own.
    pub fn below(&self, bridge: &PciFunction, kind: PciIdentity) -> PciFunction {
        self.last_bus.set(self.last_bus.get() + 1);
        self.function(bridge.folder.join(format!("0000:{:02x}:00.0", self.last_bus.get())), kind)
    }

    /// Adds another function to the card of `first`.
    pub fn beside(&self, first: &PciFunction, number: u8, kind: PciIdentity) -> PciFunction {
        self.function(first.folder.with_extension(number.to_string()), kind)
    }

    /// A function with no bridge above it.
    pub fn on_root_bus(&self, kind: PciIdentity) -> PciFunction {
        self.below(&PciFunction { folder: self.root.join("sys/devices/pci0000:00") }, kind)
    }

    pub fn root_port(&self) -> PciFunction {
        self.on_root_bus(BRIDGE)
    }

    /// The upstream port of a switch that hangs on a root port.
    pub fn switch(&self) -> PciFunction {
        self.below(&self.root_port(), BRIDGE)
    }

    /// Adds a function on a new downstream port of the switch.
    pub fn on_switch(&self, switch: &PciFunction, kind: PciIdentity) -> PciFunction {
        self.below(&self.below(switch, BRIDGE), kind)
    }

    /// Gives the function an RDMA device, and returns that device's folder.
    pub fn add_device(&self, function: &PciFunction, name: &str) -> PathBuf {
        let folder = function.folder.join("infiniband").join(name);
        link(&folder.join("device"), &function.folder);
        link(&self.root.join("sys/class/infiniband").join(name), &folder);
        folder
    }
}
