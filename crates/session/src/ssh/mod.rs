//! Starting rdmalens on another host through the user's own ssh.
//!
//! The key goes over ssh's standard input, and the far end exits when that closes, so it cannot
//! outlive us however we end. It answers with one [`protocol::announcement::Announcement`].

mod dial;
mod remote;
mod script;
mod transcript;

use std::fs::File;
use std::process::Command;
use std::time::Duration;

pub use dial::dial;
use model::Observation;
use model::fault::SSH_SHELL;
use model::text::user_and_host;
use protocol::Key;
pub use remote::SshProcess;

/// How long the remote server has to finish its work once its standard input has closed.
pub(crate) const EXIT_GRACE: Duration = Duration::from_secs(2);
const VARIABLE: &str = "RDMALENS_SSH";
/// ssh's clock for a connection runs while a jump host asks for its password.
const TIME_TO_JUMP: Duration = Duration::from_secs(30);
const TIME_TO_TYPE: Duration = Duration::from_secs(120);

/// Made for one run, and never written to a file, an environment or a command line.
pub struct OneTimeKey {
    text: String,
    key: Key,
}

impl OneTimeKey {
    pub fn random() -> Self {
        let text = crate::key::random_text();
        Self { key: Key::new(text.as_bytes()), text }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }
}

/// How to log in.
#[derive(Clone)]
pub struct Ssh {
    /// A line for the shell, in place of `ssh`.
    command: Option<String>,
    may_prompt: bool,
    to_connect: Duration,
    to_log_in: Duration,
    /// For what a slow login has to say, such as where to confirm a second factor.
    show: Option<fn(&str)>,
}

impl Ssh {
    /// Never prompts, so many may start at once. `timeout` is for connecting, and again for the rest.
    pub fn unattended(command: Option<String>, timeout: Duration) -> Self {
        let from_variable = || std::env::var(VARIABLE).ok().filter(|it| !it.trim().is_empty());
        // ssh counts in whole seconds.
        let timeout = Duration::from_secs(timeout.as_secs_f64().ceil() as u64);
        let command = command.or_else(from_variable);
        Self { command, may_prompt: false, to_connect: timeout, to_log_in: timeout, show: None }
    }

    /// May prompt, and on a terminal leaves time for the answer.
    pub fn attended(command: Option<String>, timeout: Duration, show: fn(&str)) -> Self {
        let ssh = Self { may_prompt: true, ..Self::unattended(command, timeout) };
        if File::open("/dev/tty").is_err() {
            return ssh;
        }
        Self {
            to_connect: ssh.to_connect.max(TIME_TO_JUMP),
            to_log_in: ssh.to_log_in.max(TIME_TO_TYPE),
            show: Some(show),
            ..ssh
        }
    }

    /// The command, for advice. A result is passed around, and a wrapper such as sshpass takes a
    /// password among its arguments, so only ssh itself with plain options is repeated.
    pub fn shown(&self) -> String {
        let command = self.command.as_deref().map_or("ssh", str::trim);
        let is_ssh = |program: &str| program.rsplit('/').next() == Some("ssh");
        let mut words = command.split_whitespace();
        let is_safe = words.next().is_some_and(|program| is_ssh(program) && !program.contains('='))
            && !command.to_lowercase().contains("command");
        let is_bare = !command.contains(char::is_whitespace);
        if is_safe || is_bare { command } else { "YOUR-SSH-COMMAND" }.to_owned()
    }

    /// Has `host` run `rdmalens ARGUMENTS`, which must follow `serve --for-ssh`. It does not wait.
    pub fn start(
        &self,
        host: &str,
        arguments: &[&str],
        key: &OneTimeKey,
    ) -> Result<SshProcess, Observation> {
        let program = self.command.as_deref().unwrap_or("ssh");
        let (user, name) = user_and_host(host);
        let mut command = Command::new("sh");
        // Ctrl-C and a hangup reach ssh too, and the server has yet to give its half of the result.
        let sets_variable =
            program.split_whitespace().next().is_some_and(|word| word.contains('='));
        let env = if sets_variable { "env " } else { "" };
        command.args(["-c", &format!(r#"trap "" INT HUP; exec {env}{program} "$@""#), SSH_SHELL]);
        // A terminal there would echo the key. The user's forwardings are for their own logins.
        command.args(["-T", "-x", "-o", "ClearAllForwardings=yes"]);
        command.args(["-o", &format!("ConnectTimeout={}", self.to_connect.as_secs())]);
        if !self.may_prompt {
            command.args(["-o", "BatchMode=yes"]);
        }
        let line = script::remote_command(&own_path(), arguments);
        command.args(["--", &format!("{user}{name}"), &line]);
        SshProcess::spawn(command, self, host, key)
    }
}

/// Empty if it is not known.
fn own_path() -> String {
    std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned()
}
