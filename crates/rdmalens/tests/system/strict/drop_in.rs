//! The drop-ins have no mode for one process, so the test binary runs their two ends itself.

use std::fmt::Debug;
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use model::Role;

use crate::harness::eventually;

/// Passes on all that an end says.
pub struct Words(Sender<String>);

impl dropins::Console for Words {
    fn line(&self, text: &str) {
        self.note(text);
    }

    fn note(&self, text: &str) {
        self.0.send(text.to_owned()).unwrap();
    }
}

/// Starts the client once the server has said `ready`. Returns all that they said, and found.
pub fn both_ends<T: Debug + Send>(ready: &str, end: impl Fn(Role, &Words) -> T + Sync) -> String {
    let (words, heard) = channel();
    let (words, end) = (&Words(words), &end);
    thread::scope(|scope| {
        let server = scope.spawn(move || end(Role::Server, words));
        let is_ready = || heard.try_iter().any(|said| said.contains(ready));
        eventually(|| is_ready() || server.is_finished());
        let client = (!server.is_finished()).then(|| end(Role::Client, words));
        let ended = (client, server.join().unwrap());
        format!("{ended:?} {:?}", heard.try_iter().collect::<Vec<_>>())
    })
}

/// Whether this is the process that has the device. If not, it runs this test in one for each.
pub fn is_on(devices: &[&str]) -> bool {
    if std::env::var_os("STRICT_DEVICE").is_some() {
        return true;
    }
    for device in devices {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", thread::current().name().unwrap()]);
        // With an entry to share, dtestcm's ends would take one adapter.
        again.env("DAT_OVERRIDE", "/dev/null");
        let ended = super::on(device, again);
        assert!(ended.stdout.contains("1 passed"), "{device}: {ended:#?}");
    }
    false
}
