//! What a lab is made of.

use std::path::PathBuf;

use crate::image::Kernel;

/// The guests to boot. The default is two, on the default kernel.
#[derive(Clone, Debug)]
pub struct Options {
    pub hosts: usize,
    pub kernel: Kernel,
    /// Programs (files, not folders) to put on the guests' PATH.
    pub path: Vec<PathBuf>,
    /// The host's folder that commands start in, read-only. By default, the guest's own HOME.
    pub directory: Option<PathBuf>,
    /// For each guest. The host gives only what a guest touches.
    pub memory_mib: usize,
}

impl Default for Options {
    fn default() -> Options {
        let kernel = Kernel::default();
        Options { hosts: 2, kernel, path: Vec::new(), directory: None, memory_mib: 3072 }
    }
}
