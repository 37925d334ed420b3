//! Starts a server on another host through the user's own ssh.
//!
//! The key goes over ssh's standard input. The server exits when that input closes, so it cannot
//! outlive us, however we end. It answers with one [`protocol::announcement::Announcement`].

mod dial;
mod pipe_lines;
mod process;
mod script;

use std::fs::File;
use std::process::Command;
use std::time::Duration;

pub use dial::dial;
use model::Observation;
use model::fault::SSH_SHELL;
use model::text::user_and_host;
pub use process::SshProcess;
use protocol::Key;

/// How long the remote server has to finish its work once its standard input has closed.
pub(crate) const EXIT_GRACE: Duration = Duration::from_secs(2);
const VARIABLE: &str = "RDMALENS_SSH";
/// The least time to connect, on a terminal. ssh's `ConnectTimeout` keeps running while a jump host
/// asks for its password.
const JUMP_HOST_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time to log in, on a terminal, where the user may have to type a password.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(120);

/// A key for one run. It is never written to a file, an environment or a command line.
pub struct OneTimeKey {
    text: String,
    key: Key,
}

impl OneTimeKey {
    /// Makes a new key from the kernel's random bytes.
    pub fn random() -> Self {
        let text = crate::key::random_text();
        Self { key: Key::new(text.as_bytes()), text }
    }

    /// The key in the form that a handshake takes.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

/// How to log in to other hosts: the command, and the time allowed.
#[derive(Clone)]
pub struct Ssh {
    /// A line of shell that is run in place of `ssh`.
    command: Option<String>,
    may_prompt: bool,
    connect_timeout: Duration,
    login_timeout: Duration,
    /// Shows the user what a slow login prints, such as where to confirm a second factor.
    show: Option<fn(&str)>,
}

impl Ssh {
    /// An ssh that never prompts, so that many can start at once. It gets `timeout` to connect, and
    /// `timeout` again to log in. Without a `command`, `RDMALENS_SSH` or plain `ssh` is used.
    pub fn unattended(command: Option<String>, timeout: Duration) -> Self {
        let from_variable = || std::env::var(VARIABLE).ok().filter(|it| !it.trim().is_empty());
        // ssh counts in whole seconds.
        let timeout = Duration::from_secs(timeout.as_secs_f64().ceil() as u64);
        let command = command.or_else(from_variable);
        let (connect_timeout, login_timeout) = (timeout, timeout);
        Self { command, may_prompt: false, connect_timeout, login_timeout, show: None }
    }

    /// An ssh that may prompt. On a terminal it gets more time, so that the user can answer.
    pub fn attended(command: Option<String>, timeout: Duration, show: fn(&str)) -> Self {
        let ssh = Self { may_prompt: true, ..Self::unattended(command, timeout) };
        if File::open("/dev/tty").is_err() {
            return ssh;
        }
        Self {
            connect_timeout: ssh.connect_timeout.max(JUMP_HOST_TIMEOUT),
            login_timeout: ssh.login_timeout.max(PROMPT_TIMEOUT),
            show: Some(show),
            ..ssh
        }
    }

    /// The command as advice and `-v` may show it. People pass results around, and a wrapper such as
    /// sshpass has a password among its arguments. So only ssh itself, with plain options, is shown.
    pub fn shown(&self) -> String {
        let command = self.command.as_deref().map_or("ssh", str::trim);
        let is_ssh = |program: &str| program.rsplit('/').next() == Some("ssh");
        let mut words = command.split_whitespace();
        let is_safe = words.next().is_some_and(|program| is_ssh(program) && !program.contains('='))
            && !command.to_lowercase().contains("command");
        let is_one_word = !command.contains(char::is_whitespace);
        if is_safe || is_one_word { command } else { "YOUR-SSH-COMMAND" }.to_owned()
    }

    /// Starts `rdmalens ARGUMENTS` on `host`, and does not wait. The arguments must begin with
    /// `serve --for-ssh`.
    pub fn start(
        &self,
        host: &str,
        arguments: &[&str],
        key: &OneTimeKey,
    ) -> Result<SshProcess, Observation> {
        let program = self.command.as_deref().unwrap_or("ssh");
        let (user, name) = user_and_host(host);
        let mut command = Command::new("sh");
        let sets_variable =
            program.split_whitespace().next().is_some_and(|word| word.contains('='));
        let env = if sets_variable { "env " } else { "" };
        // ssh must ignore Ctrl-C and hangups, since the server has yet to send its half of the result.
        command.args(["-c", &format!(r#"trap "" INT HUP; exec {env}{program} "$@""#), SSH_SHELL]);
        // A terminal on the host would echo the key. The user's forwardings are not meant for us.
        command.args(["-T", "-x", "-o", "ClearAllForwardings=yes"]);
        command.args(["-o", &format!("ConnectTimeout={}", self.connect_timeout.as_secs())]);
        if !self.may_prompt {
            command.args(["-o", "BatchMode=yes"]);
        }
        let line = script::remote_command(&own_path(), arguments);
        let options = command.get_args().skip(3).map(|it| it.to_string_lossy());
        let (options, words) = (options.collect::<Vec<_>>().join(" "), arguments.join(" "));
        log::debug!("running {} {options} -- {user}{name} rdmalens {words}", self.shown());
        command.args(["--", &format!("{user}{name}"), &line]);
        SshProcess::spawn(command, self, host, key)
    }
}

/// The path of this program. It is empty if it is not known.
fn own_path() -> String {
    std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned()
}
