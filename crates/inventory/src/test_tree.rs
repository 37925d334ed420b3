//! Writes a synthetic PCI tree, laid out as the kernel does.

use std::cell::Cell;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::adapter::Topology;
use super::pci::Function;

/// Vendor, device, and class with subclass.
pub type Kind = (u16, u16, u16);
pub const BRIDGE: Kind = (0x1000, 0xc030, 0x0604);
pub const GPU: Kind = (0x10de, 0x2330, 0x0302);
pub const CONNECTX_7: Kind = (0x15b3, 0x1021, 0x0207);
pub const CONNECTX_8: Kind = (0x15b3, 0x1023, 0x0207);
pub const DMA_FUNCTION: Kind = (0x15b3, 0x2100, 0x0801);

pub struct Tree {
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
pub fn set_link(function: &Function, which: &str, speed: &str, lanes: u8) {
    write(&function.folder, &format!("{which}_link_speed"), format!("{speed} GT/s PCIe\n"));
    write(&function.folder, &format!("{which}_link_width"), format!("{lanes}\n"));
}

/// ACS is the second capability, so that the list must be followed.
pub fn set_acs(function: &Function, control: u16) {
    let mut space = vec![0; 4096];
    space[0x100..0x104].copy_from_slice(&(0x148 << 20 | 1u32).to_le_bytes());
    space[0x148] = 0x0d;
    space[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
    write(&function.folder, "config", space);
}

impl Tree {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        Self { _folder: folder, root, last_bus: Cell::new(0) }
    }

    pub fn topology(&self) -> Topology {
        Topology::read(&self.root.join("sys/bus/pci/devices"))
    }

    fn function(&self, folder: PathBuf, (vendor, device, class): Kind) -> Function {
        write(&folder, "vendor", format!("{vendor:#06x}\n"));
        write(&folder, "device", format!("{device:#06x}\n"));
        write(&folder, "class", format!("{class:#06x}00\n"));
        let function = Function { folder };
        link(&self.root.join("sys/bus/pci/devices").join(function.address()), &function.folder);
        set_link(&function, "current", "32.0", 16);
        set_link(&function, "max", "32.0", 16);
        set_acs(&function, 0);
        function
    }

    /// Function 0 on a bus of its own.
    pub fn below(&self, bridge: &Function, kind: Kind) -> Function {
        self.last_bus.set(self.last_bus.get() + 1);
        self.function(bridge.folder.join(format!("0000:{:02x}:00.0", self.last_bus.get())), kind)
    }

    /// Another function of the same card.
    pub fn beside(&self, first: &Function, number: u8, kind: Kind) -> Function {
        self.function(first.folder.with_extension(number.to_string()), kind)
    }

    /// A function with no bridge above it.
    pub fn on_root_bus(&self, kind: Kind) -> Function {
        self.below(&Function { folder: self.root.join("sys/devices/pci0000:00") }, kind)
    }

    pub fn root_port(&self) -> Function {
        self.on_root_bus(BRIDGE)
    }

    /// The upstream port of a switch that hangs on a root port.
    pub fn switch(&self) -> Function {
        self.below(&self.root_port(), BRIDGE)
    }

    /// On a new downstream port of the switch.
    pub fn on_switch(&self, switch: &Function, kind: Kind) -> Function {
        self.below(&self.below(switch, BRIDGE), kind)
    }

    /// Gives the function an RDMA device, and returns that device's folder.
    pub fn add_device(&self, function: &Function, name: &str) -> PathBuf {
        let folder = function.folder.join("infiniband").join(name);
        link(&folder.join("device"), &function.folder);
        link(&self.root.join("sys/class/infiniband").join(name), &folder);
        folder
    }
}
