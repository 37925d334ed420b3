//! Rules for a run with `--ssh` that got no server to talk to.
//!
//! Throughout, `ssh` is the command that the user gave in place of plain `ssh`, if any.

use model::fault::SshProblem;
use model::text::user_and_host;
use model::{Cause, Confidence, Finding, NextStep, shell, units};

use crate::run_context::RunContext;

/// The exit status for ssh's own failures. Any other status is that of the remote command.
const SSH_ERROR: i32 = 255;

/// The host as a word of an ssh command. ssh takes an IPv6 address without its brackets.
fn destination(host: &str) -> String {
    let (user, name) = user_and_host(host);
    shell::name(&format!("{user}{name}"), "HOST").into_owned()
}

/// ssh exited, or was killed, before a server had started.
pub(super) fn ended(
    host: &str,
    ssh: Option<&str>,
    status: Option<i32>,
    problem: SshProblem,
    output: &[String],
) -> Finding {
    let login = format!("{} {}", ssh.unwrap_or("ssh"), destination(host));
    let remotely = |text, command| NextStep::with_command(text, format!("{login} {command}"));
    let (rule, summary, step) = match (status, problem) {
        (Some(SSH_ERROR) | None, _) => (
            "ssh.login-failed",
            format!("ssh could not log in to {host}"),
            remotely("Make this work first", "true"),
        ),
        (_, SshProblem::CannotRun) => (
            "ssh.cannot-run",
            "The ssh program cannot be run".to_owned(),
            "Install it (apt install openssh-client), or check --ssh-command and RDMALENS_SSH"
                .into(),
        ),
        (_, SshProblem::ServerTooOld) => (
            "ssh.server-too-old",
            format!("The rdmalens on {host} is too old for --ssh"),
            remotely("Replace it with this one. To see where it is", "command -v rdmalens"),
        ),
        (_, SshProblem::Unknown) => (
            "ssh.start-failed",
            format!("ssh could not start rdmalens on {host}"),
            remotely("See whether it runs there", "rdmalens --version"),
        ),
    };
    let end = status.map_or("ssh was killed".into(), |it| format!("ssh exited with status {it}"));
    failed(rule, summary, output, step).evidence(end)
}

/// ssh was still running after `ns`, and no server had started.
pub(super) fn silent(host: &str, ssh: Option<&str>, ns: u64, output: &[String]) -> Finding {
    let summary = format!("ssh started no server on {host} in {}", units::round_time(ns));
    let text = "See where it waits, and raise --timeout if logins are only slow";
    let command = format!("{} -v {} true", ssh.unwrap_or("ssh"), destination(host));
    failed("ssh.silent", summary, output, NextStep::with_command(text, command))
}

fn failed(rule: &'static str, summary: String, output: &[String], step: NextStep) -> Finding {
    Finding { evidence: output.to_vec(), ..Finding::new(rule, Cause::SSH_FAILED, summary) }
        .next(step)
        .next("Or start `rdmalens serve` there yourself, and leave out --ssh")
}

/// `binary` is the path of this program. `ours` and `theirs` are what `uname -sm` prints.
pub(super) fn not_installed(
    host: &str,
    binary: &str,
    ssh: Option<&str>,
    [ours, theirs]: &[String; 2],
) -> Finding {
    let summary = format!("rdmalens is not installed on {host}");
    let finding = Finding::new("ssh.not-installed", Cause::NOT_INSTALLED, summary)
        .evidence(
            "it is not in the PATH that ssh gives a command, in ~/.local/bin or in ~/.cargo/bin",
        )
        .evidence(format!("nor at {binary}, with it and its folders owned by you or root"));
    if !theirs.is_empty() && ours != theirs {
        return finding
            .evidence(format!("this one is built for {ours}, and {host} is {theirs}"))
            .next(format!("Put one built for {theirs} there, as ~/.local/bin/rdmalens"));
    }
    let (user, name) = user_and_host(host);
    let (login, binary) = (destination(host), shell::word(binary));
    let name = if name.contains(':') { &format!("[{name}]") } else { name };
    let target = format!("{user}{name}:.local/bin/rdmalens");
    let scp = format!("scp {binary} {}", shell::name(&target, "HOST:.local/bin/rdmalens"));
    // scp spells its options differently from ssh, so it cannot be given the user's ssh options.
    let through_own_ssh = ssh.map(|ssh| {
        let store = "mkdir -p .local/bin && cd .local/bin && cat >rdmalens && chmod 755 rdmalens";
        let command = format!("{ssh} {login} '{store}' <{binary}");
        NextStep::with_command("Or with your ssh command", command)
    });
    finding
        .next_command("Make a folder for it", format!("ssh {login} mkdir -p .local/bin"))
        .next_command("Copy it", scp)
        .next_steps(through_own_ssh)
}

/// The server started, but our TCP connection to it could not be made.
pub(super) fn unreachable(address: &str, run: &RunContext<'_>) -> Finding {
    let summary = format!("ssh started the server, but {address} cannot be reached");
    Finding::new("ssh.server-unreachable", Cause::PEER_UNREACHABLE, summary)
        .confidence(Confidence::Likely)
        .next(match run.server {
            Some((_, port @ 1..)) => format!("If there is a firewall, have it let TCP port {port} through"),
            _ => "If there is a firewall, name a TCP port that it lets through: --port N".to_owned(),
        })
        .next("Tests do not go through ssh. If it uses a jump host or a tunnel, run rdmalens on a machine that reaches the host directly")
}
