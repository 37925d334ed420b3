//! A set of running guests.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::channel::Channel;
use crate::cleanup::CleanupProcess;
use crate::folder::LabFolder;
use crate::image::Image;
use crate::network::{self, Switch};
use crate::qemu::Qemu;
use crate::wire::{EVERY_JOB, FrameKind};
use crate::{Kernel, LabOptions, Node, lock, say};

/// The largest number of guests that one lab can have.
pub const MAX_HOSTS: usize = 8;

const BOOT_LIMIT: Duration = Duration::from_secs(240);
const RESET_LIMIT: Duration = Duration::from_secs(60);

/// A set of running guests. They end when this is dropped, or when the process ends.
pub struct Lab {
    nodes: Vec<Node>,
    // The order of these fields matters, because they are dropped in it.
    _guests: Vec<Qemu>,
    _switches: Vec<Switch>,
    _cleanup: CleanupProcess,
    folder: LabFolder,
    _lock: Arc<File>,
}

impl Lab {
    /// Installs and unpacks what booting `kernel` needs. Tasks call this; tests never do.
    pub fn prepare(kernel: Kernel) -> Result<()> {
        Image::install(kernel)
    }

    /// Waits for any other process's lab to end, then boots the guests and waits for them.
    /// If a guest crashes while it boots, all are booted once more.
    pub fn boot(options: LabOptions) -> Result<Lab> {
        let lab = Lab::start(&options)?;
        let Err(error) = lab.wait_until_booted() else { return Ok(lab) };
        say(&format!("{}. Booting again.", lab.crash().ok_or(error)?));
        drop(lab);
        let lab = Lab::start(&options)?;
        lab.wait_until_booted().map(|()| lab)
    }

    fn start(options: &LabOptions) -> Result<Lab> {
        let hosts = options.hosts;
        ensure!((1..=MAX_HOSTS).contains(&hosts), "a lab has 1 to {MAX_HOSTS} hosts, not {hosts}");
        let image = Image::find(options.kernel)?;
        let lock = lock::acquire()?;
        let folder = LabFolder::create()?;
        let cleanup = CleanupProcess::start(folder.path(), &lock)?;
        folder.fill(options)?;
        let switches = network::start_switches(folder.path(), hosts)?;

        let (mut nodes, mut guests) = (Vec::new(), Vec::new());
        for node in 1..=hosts {
            let (ours, theirs) = UnixStream::pair()?;
            let console = folder.path().join(format!("console.node{node}"));
            guests.push(Qemu::start(node, options, &image, &folder, &cleanup, theirs, &console)?);
            nodes.push(Node { channel: Channel::open(node, ours, console)? });
        }
        Ok(Lab {
            nodes,
            _guests: guests,
            _switches: switches,
            _cleanup: cleanup,
            folder,
            _lock: lock,
        })
    }

    fn wait_until_booted(&self) -> Result<()> {
        for node in &self.nodes {
            node.channel.answer(BOOT_LIMIT).context("the lab did not boot")?;
        }
        // The first reset records the state that later ones return to.
        self.reset()
    }

    /// Says which guest's kernel or emulator has crashed, if any has.
    pub fn crash(&self) -> Option<String> {
        self.nodes.iter().find_map(|node| node.channel.crash())
    }

    /// Returns guest `number`, counted from 1.
    #[track_caller]
    pub fn node(&self, number: usize) -> &Node {
        let hosts = self.nodes.len();
        assert!((1..=hosts).contains(&number), "no node{number}: this lab has 1 to {hosts}");
        &self.nodes[number - 1]
    }

    /// Returns all the guests, node 1 first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The host's path of the folder that every guest can write as [`crate::SHARED_FOLDER`].
    pub fn shared_folder(&self) -> PathBuf {
        self.folder.shared()
    }

    /// Puts a program on the guests' PATH, unless the lab already has one of its name.
    pub fn add_program(&self, program: &Path) -> Result<()> {
        self.folder.add_program(program)
    }

    /// Kills every command, empties the writable folders, and restores /etc and the network.
    pub fn reset(&self) -> Result<()> {
        for node in &self.nodes {
            node.channel.request(FrameKind::Kill, EVERY_JOB, "")?;
        }
        let resets: Vec<_> = self.nodes.iter().map(|n| n.try_spawn("/run/lab/reset")).collect();
        for reset in resets {
            let output = reset?.try_wait(RESET_LIMIT)?;
            ensure!(output.status == 0, "cannot reset a guest\n{output}");
        }
        self.folder.empty_shared().context("cannot empty the shared folder")
    }
}
