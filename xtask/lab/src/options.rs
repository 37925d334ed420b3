//! The settings for booting a lab.

use std::path::PathBuf;

use crate::image::Kernel;

/// The guests to boot. The default is two, on the default kernel.
#[derive(Clone, Debug)]
pub struct LabOptions {
    /// The number of guests, from 1 to [`MAX_HOSTS`](crate::MAX_HOSTS).
    pub hosts: usize,
    /// The kernel that all the guests boot.
    pub kernel: Kernel,
    /// Programs (files, not folders) to put on the guests' PATH.
    pub path: Vec<PathBuf>,
    /// The host's folder that commands start in, read-only. By default, the guest's own HOME.
    pub directory: Option<PathBuf>,
    /// The memory of each guest. The host allocates only the pages that a guest touches.
    pub memory_mib: usize,
}

impl Default for LabOptions {
    fn default() -> LabOptions {
        let kernel = Kernel::default();
        LabOptions { hosts: 2, kernel, path: Vec::new(), directory: None, memory_mib: 3072 }
    }
}
