//! Runs in a guest, starting and stopping commands for the host. While idle it sleeps in a read,
//! so it takes no CPU from a benchmark. It ends, and the guest with it, when the host hangs up.

mod cgroup;
mod job;
#[path = "../src/wire.rs"]
mod wire;

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use cgroup::Cgroup;
use wire::FrameKind;

/// The sending half of the port, shared by every job's threads.
#[derive(Clone)]
struct Host(Arc<Mutex<File>>);

impl Host {
    fn send(&self, kind: FrameKind, job: u32, body: &[u8]) {
        // A failure means that the host is gone, which the main loop's read also finds.
        let _ = wire::write(&*self.0.lock().unwrap(), kind, job, body);
    }
}

fn main() -> io::Result<()> {
    let port = open_port()?;
    let host = Host(Arc::new(Mutex::new(port.try_clone()?)));
    let mut requests = BufReader::new(port);
    host.send(FrameKind::Answer, 0, b"");
    loop {
        let request = wire::read(&mut requests)?;
        let text = String::from_utf8_lossy(&request.body);
        let outcome = match request.kind {
            FrameKind::Start => job::start(&host, request.job, &text),
            FrameKind::Signal => Cgroup::of(request.job).signal(&text),
            FrameKind::Kill => Cgroup::of(request.job).kill(),
            other => Err(io::Error::other(format!("{other:?} is not a request"))),
        };
        let error = outcome.err().map(|error| error.to_string()).unwrap_or_default();
        host.send(FrameKind::Answer, request.job, error.as_bytes());
    }
}

/// Finds the port by name. The kernel learns the name a moment after the driver loads.
fn open_port() -> io::Result<File> {
    for _ in 0..200 {
        for port in fs::read_dir("/sys/class/virtio-ports")?.flatten() {
            let name = fs::read_to_string(port.path().join("name")).unwrap_or_default();
            if name.trim() == wire::PORT_NAME {
                let device = Path::new("/dev").join(port.file_name());
                return File::options().read(true).write(true).open(device);
            }
        }
        sleep(Duration::from_millis(50));
    }
    Err(io::Error::other(format!("no virtio-serial port is named {}", wire::PORT_NAME)))
}
