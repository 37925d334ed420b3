//! What is known about one of our own runs, apart from its faults.

use model::serve_flags::ServeFlags;
use model::{Host, Role, shell};

use crate::advice::Audience;

/// What is known about a run. It lets a finding name the hosts, and suggest a command that reaches
/// the same server. Every field may be left at its default.
#[derive(Debug, Clone, Copy, Default)]
pub struct RunContext<'a> {
    /// The ends that have described themselves so far.
    pub hosts: &'a [Host],
    /// The server as the user named it, and its control port.
    pub server: Option<(&'a str, u16)>,
    /// Whether ssh started the server for this run. The port in `server` is then 0, unless the
    /// user chose one.
    pub over_ssh: bool,
    /// The command that was run in place of `ssh`.
    pub ssh_command: Option<&'a str>,
    /// The node given to `--from`, which acts as the client.
    pub from: Option<&'a str>,
    /// The flags with which the server says that it was started.
    pub serve_flags: Option<ServeFlags>,
    /// Whose flags the advice may name.
    pub audience: Audience,
}

impl RunContext<'_> {
    pub(crate) fn host(&self, role: Role) -> Option<&Host> {
        self.hosts.iter().find(|host| host.role == role)
    }

    /// The name that the user typed for an end. Only a server has one.
    pub(crate) fn typed_name(&self, role: Role) -> Option<&str> {
        self.server.filter(|_| role == Role::Server).map(|(name, _)| name)
    }

    /// How a sentence names an end, such as `the server (node2)`.
    pub(crate) fn who(&self, role: Role) -> String {
        match self.host(role).map(|host| &*host.name).or(self.typed_name(role)) {
            Some(name) => format!("the {role} ({name})"),
            None => format!("the {role}"),
        }
    }

    /// The command line that runs one of our commands against the same server.
    pub(crate) fn rerun(&self, command: &str) -> String {
        let Some((host, _)) = self.server else { return format!("rdmalens {command}") };
        format!("rdmalens {command} {}{}", shell::name(host, "HOST"), self.server_flags())
    }

    /// The flags that must follow the host's name for a command to reach the same server.
    pub(crate) fn server_flags(&self) -> String {
        let Some((_, port)) = self.server else { return String::new() };
        let ssh = self.over_ssh.then(|| self.ssh_command.unwrap_or("ssh"));
        let from = self.from.map(|node| format!(" --from {}", shell::name(node, "NODE")));
        from.unwrap_or_default() + &shell::server_flags(ssh, port)
    }
}
