//! The drop-ins have no mode for one process, so the test binary runs their two ends itself.

use std::fmt::Debug;
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use model::Role;

use crate::harness::eventually;

/// A console that sends each line of output to a channel.
pub struct ChannelConsole(Sender<String>);

impl dropins::Console for ChannelConsole {
    fn line(&self, text: &str) {
        self.note(text);
    }

    fn note(&self, text: &str) {
        self.0.send(text.to_owned()).unwrap();
    }
}

/// Runs the server, and starts the client when the server has printed `ready`. Returns their
/// results and output as text.
pub fn both_ends<T: Debug + Send>(
    ready: &str,
    end: impl Fn(Role, &ChannelConsole) -> T + Sync,
) -> String {
    let (console, lines) = channel();
    let (console, end) = (&ChannelConsole(console), &end);
    thread::scope(|scope| {
        let server = scope.spawn(move || end(Role::Server, console));
        let is_ready = || lines.try_iter().any(|said| said.contains(ready));
        eventually(|| is_ready() || server.is_finished());
        let client = (!server.is_finished()).then(|| end(Role::Client, console));
        let ended = (client, server.join().unwrap());
        format!("{ended:?} {:?}", lines.try_iter().collect::<Vec<_>>())
    })
}

/// Returns true in a process that has the strict device loaded. In any other, it runs the current
/// test again in a child process for each of `devices`, and returns false.
pub fn is_on(devices: &[&str]) -> bool {
    if std::env::var_os("STRICT_DEVICE").is_some() {
        return true;
    }
    for device in devices {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", thread::current().name().unwrap()]);
        // Use an empty dat.conf. With an entry there, both ends of dtestcm would use the same
        // adapter.
        again.env("DAT_OVERRIDE", "/dev/null");
        let ended = super::on(device, again);
        assert!(ended.stdout.contains("1 passed"), "{device}: {ended:#?}");
    }
    false
}
