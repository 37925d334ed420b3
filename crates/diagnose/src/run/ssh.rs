//! Why `--ssh` gave no server to talk to.

use model::fault::SSH_SHELL;
use model::text::user_and_host;
use model::{Cause, Confidence, Finding, shell, units};

use crate::run_context::RunContext;

/// ssh's own failures. Any other status is that of the command.
const SSH_ERROR: i32 = 255;

/// ssh takes an IPv6 address without its brackets.
fn destination(host: &str) -> String {
    let (user, name) = user_and_host(host);
    shell::name(&format!("{user}{name}"), "HOST").into_owned()
}

pub(super) fn ended(
    host: &str,
    ssh: Option<&str>,
    status: Option<i32>,
    last_words: &[String],
) -> Finding {
    let said = |text| last_words.iter().any(|line| line.contains(text));
    let login = format!("{} {}", ssh.unwrap_or("ssh"), destination(host));
    let (summary, step) = match status {
        Some(SSH_ERROR) | None => (
            format!("ssh could not log in to {host}"),
            format!("Make this work first: {login} true"),
        ),
        _ if last_words.iter().any(|line| line.starts_with(SSH_SHELL)) => (
            "The ssh program cannot be run".to_owned(),
            "Install it (apt install openssh-client), or check --ssh-command and RDMALENS_SSH"
                .to_owned(),
        ),
        _ if said("unexpected argument") => (
            format!("The rdmalens on {host} is too old for --ssh"),
            format!("Replace it with this one. To see where it is: {login} command -v rdmalens"),
        ),
        _ => (
            format!("ssh could not start rdmalens on {host}"),
            format!("See whether it runs there: {login} rdmalens --version"),
        ),
    };
    let end = status.map_or("ssh was killed".into(), |it| format!("ssh exited with status {it}"));
    failed(summary, last_words, step).evidence(end)
}

pub(super) fn silent(host: &str, ssh: Option<&str>, ns: u64, last_words: &[String]) -> Finding {
    let summary = format!("ssh started no server on {host} in {}", units::round_time(ns));
    let step = format!(
        "See where it waits, and raise --timeout if logins are only slow: {} -v {} true",
        ssh.unwrap_or("ssh"),
        destination(host)
    );
    failed(summary, last_words, step)
}

fn failed(summary: String, last_words: &[String], step: String) -> Finding {
    Finding { evidence: last_words.to_vec(), ..Finding::new("TODO", Cause::SSH_FAILED, summary) }
        .next(step)
        .next("Or start `rdmalens serve` there yourself, and leave out --ssh")
}

pub(super) fn not_installed(
    host: &str,
    binary: &str,
    ssh: Option<&str>,
    [ours, theirs]: &[String; 2],
) -> Finding {
    let finding = Finding::new(
        "TODO",
        Cause::NOT_INSTALLED,
        format!("rdmalens is not installed on {host}"),
    )
    .evidence("it is not in the PATH that ssh gives a command, in ~/.local/bin or in ~/.cargo/bin")
    .evidence(format!("nor at {binary}, with it and its folders owned by you or root"));
    if !theirs.is_empty() && ours != theirs {
        return finding
            .evidence(format!("this one is built for {ours}, and {host} is {theirs}"))
            .next(format!("Put one built for {theirs} there, as ~/.local/bin/rdmalens"));
    }
    let (user, name) = user_and_host(host);
    let (login, binary) = (format!("{user}{name}"), shell::word(binary));
    let for_scp = if name.contains(':') { format!("{user}[{name}]") } else { login };
    let (login, target) = (destination(host), format!("{for_scp}:.local/bin/rdmalens"));
    let mut finding =
        finding.next(format!("Make a folder for it: ssh {login} mkdir -p .local/bin")).next(
            format!("Copy it: scp {binary} {}", shell::name(&target, "HOST:.local/bin/rdmalens")),
        );
    // scp spells its options differently, so it cannot be given the user's.
    finding.next_steps.extend(ssh.map(|ssh| {
        let store = "mkdir -p .local/bin && cd .local/bin && cat >rdmalens && chmod 755 rdmalens";
        model::NextStep::with_command(
            "Or with your ssh command",
            format!("{ssh} {login} '{store}' <{binary}"),
        )
    }));
    finding
}

pub(super) fn unreachable(address: &str, context: &RunContext<'_>) -> Finding {
    let summary = format!("ssh started the server, but {address} cannot be reached");
    Finding::new("TODO", Cause::PEER_UNREACHABLE, summary)
        .confidence(Confidence::Likely)
        .next(match context.server {
            Some((_, port @ 1..)) => format!("If there is a firewall, have it let TCP port {port} through"),
            _ => "If there is a firewall, name a TCP port that it lets through: --port N".to_owned(),
        })
        .next("Tests do not go through ssh. If it uses a jump host or a tunnel, run rdmalens on a machine that reaches the host directly")
}
