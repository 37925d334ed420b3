//! A real sshd on loopback, with keys, settings and a home folder of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

const SSHD: &str = "/usr/sbin/sshd";
/// The only programs in a login's PATH. The usual PATH might find an rdmalens that is installed on
/// this machine.
const TOOLS: [&str; 7] = ["sh", "find", "id", "uname", "mkdir", "cat", "chmod"];

pub fn installed(program: &str) -> Option<PathBuf> {
    ["/usr/bin", "/bin"].map(|it| Path::new(it).join(program)).into_iter().find(|it| it.exists())
}

#[track_caller]
fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// A running sshd. Its ssh configuration sends every host name to it.
pub struct Sshd {
    process: Running,
    folder: tempfile::TempDir,
}

impl Sshd {
    pub fn start() -> Option<Self> {
        if !Path::new(SSHD).exists() || installed("ssh").is_none() {
            lab::skip("the tests of --ssh", "openssh-server or openssh-client is not installed");
            return None;
        }
        if rustix::process::geteuid().is_root() {
            // sshd needs this folder for privilege separation, and only its systemd service creates
            // it.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let folder = tempfile::tempdir().unwrap();
        let (path, at) = (|name: &str| folder.path().join(name), folder.path().display());
        for key in ["host_key", "identity"] {
            succeed(
                Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f"]).arg(path(key)),
            );
        }
        fs::create_dir(path("bin")).unwrap();
        for tool in TOOLS {
            symlink(installed(tool).unwrap(), path("bin").join(tool)).unwrap();
        }
        // Copy with `cp`. If this process wrote the file, another test's fork could hold it open,
        // and running it would fail.
        succeed(Command::new("cp").arg(BINARY).arg(path("rdmalens")));
        let host_key = fs::read_to_string(path("host_key.pub")).unwrap();
        fs::write(path("known_hosts"), format!("tested {host_key}")).unwrap();
        let login = format!(
            "cd {at}; export HOME={at} PATH={at}/bin; shell=sh\n\
             [ -f rc ] && . ./rc\n\
             exec $shell -c \"$SSH_ORIGINAL_COMMAND\"\n"
        );
        fs::write(path("login"), login).unwrap();

        // Another test may take the port between our finding it and sshd's binding it.
        let (port, process) = (0..5)
            .find_map(|_| {
                let port = free_port();
                let settings = format!(
                    "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host_key\nPidFile {at}/pid\n\
                     AuthorizedKeysFile {at}/identity.pub\nStrictModes no\nUsePAM no\n\
                     AuthenticationMethods publickey\nPermitUserRC no\n\
                     ForceCommand exec /bin/sh {at}/login\n"
                );
                fs::write(path("sshd_config"), settings).unwrap();
                let mut command = Command::new(SSHD);
                command.arg("-Df").arg(path("sshd_config")).arg("-E").arg(path("log"));
                let mut process = Running::start(command);
                eventually(|| path("pid").exists() || process.has_ended());
                path("pid").exists().then_some((port, process))
            })
            .unwrap_or_else(|| panic!("sshd did not start: {:?}", fs::read_to_string(path("log"))));
        let settings = format!(
            "HostName 127.0.0.1\nPort {port}\nHostKeyAlias tested\nIdentityFile {at}/identity\n\
             IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {at}/known_hosts\n\
             GlobalKnownHostsFile /dev/null\n"
        );
        fs::write(path("ssh_config"), settings).unwrap();
        Some(Self { process, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Sets the script that each login runs first. It may set `shell` to choose the login shell.
    pub fn rc(&self, script: &str) {
        fs::write(self.path("rc"), script).unwrap();
    }

    pub fn ssh(&self) -> String {
        format!("ssh -F {}", self.path("ssh_config").display())
    }

    /// Makes a command for a client, which runs in its own process group with no terminal.
    pub fn client(&self, arguments: &str) -> Command {
        let mut command = Command::new("setsid");
        command.arg(self.path("rdmalens")).args(arguments.split_whitespace());
        command.args(["--ssh", "--via", "tcp", "--json"]).env("RDMALENS_SSH", self.ssh());
        command.env_remove("RDMALENS_KEY").env("XDG_CONFIG_HOME", self.path(".config"));
        command
    }

    /// Returns the id and command line of each process that names our folder, except sshd's
    /// listener.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let folder = self.folder.path().to_str().unwrap();
        let describe = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let line = fs::read_to_string(entry.path().join("cmdline")).ok()?.replace('\0', " ");
            (line.contains(folder) && id != self.process.id()).then_some((id, line))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
    }
}
