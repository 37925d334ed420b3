//! `--ssh`, through a real sshd.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::harness::*;
use crate::listeners::assert_loopback_only;
use crate::sshd::{Sshd, installed};

#[track_caller]
fn assert_connects(sshd: &Sshd, arguments: &str) {
    let report = run(sshd.client(&format!("connect --count 5 {arguments}"))).report();
    assert_eq!(report["connect"]["established"], 5);
    assert_eq!(sshd.processes(), []);
}

/// The lines of one field of the first finding.
fn first(report: &Value, field: &str) -> String {
    let lines = report["findings"][0][field].as_array().unwrap().iter();
    lines.map(|line| format!("{}\n", line.as_str().unwrap())).collect()
}

/// Returns a client that has finished its first size, and is measuring a second size that would
/// take a minute.
fn under_way(sshd: &Sshd, hosts: &str) -> Running {
    let flags = "--size 1,60000 --count 100 --rate 800k --warmup 0 --wait";
    let client = Running::start(sshd.client(&format!("bandwidth {hosts} {flags}")));
    // The three threads are main, signals, and the control connection.
    eventually(|| client.status("Threads") >= 3);
    std::thread::sleep(Duration::from_secs(2));
    client
}

fn press_ctrl_c(client: &Running) {
    kill_process_group(Pid::from_raw(client.id() as i32).unwrap(), Signal::INT).unwrap();
}

#[test]
fn every_command_starts_its_server_and_leaves_nothing() {
    let Some(sshd) = Sshd::start() else { return };
    let user = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    assert_connects(&sshd, &format!("{}@an..alias", user.trim()));
    for (command, part) in [
        ("check", "connect"),
        ("latency --count 9", "latency"),
        ("bandwidth --count 9", "bandwidth"),
    ] {
        let report = run(sshd.client(&format!("{command} 127.0.0.1"))).report();
        assert!(report.get(part).is_some(), "{report:#}");
        assert_eq!(sshd.processes(), []);
    }
    // The status of `doctor` depends on this machine, so it is not checked.
    let doctor: Value = serde_json::from_str(&run(sshd.client("doctor 127.0.0.1")).stdout).unwrap();
    assert_eq!(doctor["doctor"]["machines"][1]["role"], "server");
    assert!(!sshd.path(".config").exists(), "no key file is made at either end");
}

#[test]
fn the_key_is_new_each_time_and_in_no_command_line_environment_or_result() {
    let Some(sshd) = Sshd::start() else { return };
    let tee = installed("tee").unwrap();
    sshd.rc(&format!(r#"{} input | sh -c "$SSH_ORIGINAL_COMMAND"; exit"#, tee.display()));
    let keys = [(); 2].map(|()| {
        let client = under_way(&sshd, "127.0.0.1");
        let key = fs::read_to_string(sshd.path("input")).unwrap().trim().to_owned();
        assert_eq!(key.len(), 64);
        let processes = sshd.processes();
        for expected in ["ssh -F", "rdmalens serve --for-ssh", "rdmalens bandwidth"] {
            assert!(processes.iter().any(|(_, line)| line.contains(expected)), "{processes:#?}");
        }
        for (id, line) in processes {
            let environment = fs::read(format!("/proc/{id}/environ")).unwrap();
            assert!(!line.contains(&key) && !String::from_utf8_lossy(&environment).contains(&key));
        }
        press_ctrl_c(&client);
        assert!(!format!("{:?}", client.finish()).contains(&key));
        key
    });
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn the_server_lets_no_one_else_in_and_listens_only_where_ssh_came_in() {
    let Some(sshd) = Sshd::start() else { return };
    let port = free_port();
    let _client = under_way(&sshd, &format!("127.0.0.1 --port {port}"));
    run(rdmalens(&format!("connect 127.0.0.1 --port {port} --json"))).failure("wrong-key");
    let report =
        run(rdmalens(&format!("connect 127.0.0.2 --port {port} --json"))).failure("no-listener");
    assert!(first(&report, "next_steps").contains("--ssh"));
    run(sshd.client(&format!("connect 127.0.0.1 --port {port}"))).failure("port-in-use");
}

#[test]
fn ctrl_c_or_a_hangup_gives_a_partial_result_and_leaves_nothing() {
    let Some(sshd) = Sshd::start() else { return };
    let (one, two) = ("127.0.0.1", "127.0.0.1 --from 127.0.0.1");
    for (hosts, signal) in [(one, Signal::INT), (two, Signal::INT), (two, Signal::HUP)] {
        let client = under_way(&sshd, hosts);
        kill_process_group(Pid::from_raw(client.id() as i32).unwrap(), signal).unwrap();
        let report = client.finish().failure("interrupted");
        assert_eq!(causes(&report), ["interrupted"]);
        assert_eq!(report["partial"], true);
        assert_eq!(report["bandwidth"].as_array().unwrap().len(), 2);
        assert_eq!(sshd.processes(), []);
    }
}

#[test]
fn a_killed_client_leaves_nothing() {
    let Some(sshd) = Sshd::start() else { return };
    let client = under_way(&sshd, "127.0.0.1");
    client.signal(Signal::KILL);
    eventually(|| sshd.processes().is_empty());

    // While the second login hangs, only ssh can tell the first server that no client will come.
    sshd.rc("if [ -e first ]; then : >second; cat >/dev/null; exit; fi; : >first");
    let client = Running::start(sshd.client("connect 127.0.0.1 --from 127.0.0.1 --timeout 10m"));
    eventually(|| sshd.path("second").exists());
    client.signal(Signal::KILL);
    eventually(|| sshd.processes().is_empty());
}

#[test]
fn from_starts_both_ends() {
    let Some(sshd) = Sshd::start() else { return };
    sshd.rc("echo login >>logins");
    assert_connects(&sshd, "node..3 --from node..2");
    assert_eq!(fs::read_to_string(sshd.path("logins")).unwrap(), "login\nlogin\n");

    sshd.rc("if [ -e first ]; then echo no room >&2; exit 9; fi; : >first");
    let report = run(sshd.client("connect node..3 --from node..2")).failure("ssh-failed");
    assert_eq!(report["findings"][0]["summary"], "ssh could not start rdmalens on node..2");
    assert_eq!(first(&report, "evidence"), "no room\nssh exited with status 9\n");
    assert_eq!(sshd.processes(), []);
}

#[test]
fn where_it_is_absent_the_advice_installs_it() {
    let Some(sshd) = Sshd::start() else { return };
    // Both ends run the same file, so the login makes it non-executable to simulate a missing
    // program.
    sshd.rc("chmod -x rdmalens");
    let report = run(sshd.client("connect 127.0.0.1")).failure("not-installed");
    let (steps, binary) = (first(&report, "next_steps"), sshd.path("rdmalens"));
    assert!(steps.contains(&format!("scp {} 127.0.0.1:.local/bin/", binary.display())), "{steps}");

    let (_, advice) = steps.split_once("your ssh command: ").unwrap();
    let line = format!("{} && chmod +x {}", advice.trim(), binary.display());
    assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    assert_connects(&sshd, "127.0.0.1");
}

#[test]
fn it_is_looked_for_in_the_path_and_where_cargo_puts_it() {
    let Some(sshd) = Sshd::start() else { return };
    for folder in [".cargo/bin", "bin"] {
        let program = format!("{folder}/rdmalens");
        sshd.rc(&format!(
            "mkdir -p {folder}; echo 'echo I am {folder} >&2; exit 3' >{program}; chmod +x {program}"
        ));
        let report = run(sshd.client("connect 127.0.0.1")).failure("ssh-failed");
        assert!(first(&report, "evidence").contains(&format!("I am {folder}\n")), "{report:#}");
    }
}

#[test]
fn a_failure_of_ssh_is_told_in_its_own_words() {
    let Some(sshd) = Sshd::start() else { return };
    fs::write(sshd.path("identity.pub"), "").unwrap();
    let report = run(sshd.client("connect 127.0.0.1")).failure("ssh-failed");
    assert!(first(&report, "evidence").contains("Permission denied (publickey)"), "{report:#}");

    let report =
        run(sshd.client("connect 127.0.0.1 --ssh-command no-such-ssh")).failure("ssh-failed");
    assert_eq!(report["findings"][0]["summary"], "The ssh program cannot be run");

    let mut option_as_host = sshd.client("connect");
    option_as_host.args(["--", "-V"]);
    let report = run(option_as_host).failure("ssh-failed");
    assert!(!first(&report, "evidence").contains("OpenSSH_"), "{report:#}");
}

#[test]
fn a_silent_host_or_login_is_given_up() {
    let Some(sshd) = Sshd::start() else { return };
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = sshd.client("connect 127.0.0.1 --timeout 1s");
    client
        .env("RDMALENS_SSH", format!("{} -p {}", sshd.ssh(), silent.local_addr().unwrap().port()));
    run(client).failure("ssh-failed");

    sshd.rc(r"printf 'waiting for \033[2J NFS' >&2; : >waiting; cat >/dev/null; exit");
    let client = Running::start(sshd.client("connect 127.0.0.1 --timeout 10m"));
    eventually(|| sshd.path("waiting").exists());
    press_ctrl_c(&client);
    client.finish().failure("interrupted");

    let report = run(sshd.client("connect 127.0.0.1 --timeout 3s")).failure("ssh-failed");
    assert_eq!(first(&report, "evidence"), "waiting for \x1b[2J NFS\n");
    eventually(|| sshd.processes().is_empty());
}

#[test]
fn ctrl_c_during_a_login_ends_the_proxy_too() {
    let Some(sshd) = Sshd::start() else { return };
    let proxy = sshd.path("proxy");
    fs::write(&proxy, ": >$0.runs; sleep 100; exit").unwrap();
    let mut client = sshd.client("connect 127.0.0.1 --timeout 10m");
    client.env("RDMALENS_SSH", format!("{} -o 'ProxyCommand sh {}'", sshd.ssh(), proxy.display()));
    let client = Running::start(client);
    eventually(|| sshd.path("proxy.runs").exists());
    press_ctrl_c(&client);
    client.finish().failure("interrupted");
    eventually(|| sshd.processes().is_empty());
}

#[test]
fn a_noisy_login_does_no_harm() {
    let Some(sshd) = Sshd::start() else { return };
    sshd.rc(r#"
        i=0; while [ $i -lt 5000 ]; do
            echo "Welcome to the cluster, line $i"; echo "module: cannot load number $i" >&2; i=$((i+1))
        done
        printf '%s\n' "$SSH_ORIGINAL_COMMAND"; printf '\377\033]0;no newline'"#);
    assert_connects(&sshd, "127.0.0.1");
}

#[test]
fn any_login_shell_will_do() {
    let Some(sshd) = Sshd::start() else { return };
    let awkward = sshd.path(r#"it's a "$b" \c !d"#);
    fs::hard_link(sshd.path("rdmalens"), &awkward).unwrap();
    for name in ["bash", "zsh", "tcsh"] {
        let Some(shell) = installed(name) else {
            lab::skip(&format!("--ssh to a login shell of {name}"), "it is not installed");
            continue;
        };
        sshd.rc(&format!("shell='{} -f'", shell.display()));
        let mut client = Command::new(&awkward);
        client.args("connect 127.0.0.1 --count 5 --via tcp --json --ssh-command".split(' '));
        client.arg(sshd.ssh());
        assert_eq!(run(client).report()["connect"]["established"], 5, "{name}");
    }
}

#[test]
fn the_name_is_dialled_where_ssh_gives_no_address_and_a_dead_end_is_explained() {
    let Some(sshd) = Sshd::start() else { return };
    sshd.rc("unset SSH_CONNECTION");
    assert_connects(&sshd, "127.0.0.1");

    // Simulate a tunnel: the server reports an address at which the client cannot reach it.
    let sed = installed("sed").unwrap();
    let astray = format!("{} -u s/127.0.0.1/127.0.0.2/", sed.display());
    sshd.rc(&format!(r#"sh -c "$SSH_ORIGINAL_COMMAND" | {astray}; exit"#));
    assert_connects(&sshd, "127.0.0.1");
    let report = run(sshd.client("connect an..alias")).failure("peer-unreachable");
    let steps = first(&report, "next_steps");
    assert!(steps.contains("--port N") && steps.contains("jump host"), "{steps}");
    assert_eq!(sshd.processes(), []);
}

#[test]
fn a_prompt_can_be_answered_after_more_than_the_timeout() {
    let Some(sshd) = Sshd::start() else { return };
    fs::write(sshd.path("known_hosts"), "").unwrap();
    let line = format!(
        "exec {} connect 127.0.0.1 --count 5 --via tcp --timeout 1s --ssh-command '{}'",
        sshd.path("rdmalens").display(),
        sshd.ssh()
    );
    let mut script = Command::new("script");
    script.args(["-qec", &line, "/dev/null"]).env("SHELL", "/bin/sh");
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut screen, mut shown) = (terminal.stdout.take().unwrap(), Vec::new());
    while !shown.ends_with(b"(yes/no") {
        let mut byte = [0];
        screen.read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }
    std::thread::sleep(Duration::from_secs(3));
    terminal.stdin.as_ref().unwrap().write_all(b"yes\n").unwrap();
    screen.read_to_end(&mut shown).unwrap();
    assert!(terminal.wait().unwrap().success(), "{}", String::from_utf8_lossy(&shown));
}

#[test]
fn servers_that_ssh_starts_listen_where_ssh_came_in() {
    let Some(sshd) = Sshd::start() else { return };
    for command in [
        "cluster --hosts 127.0.0.1,an..alias --test latency --time 50s",
        "latency node..3 --from node..2 --time 50s --wait",
    ] {
        let client = Running::start(sshd.client(command));
        assert_loopback_only(|| sshd.processes().into_iter().map(|it| it.0).collect(), 2);
        drop(client);
        eventually(|| sshd.processes().is_empty());
    }
}

#[test]
fn advice_repeats_the_users_ssh_options_but_no_password() {
    let Some(sshd) = Sshd::start() else { return };
    sshd.rc("exit 9");
    let report = run(sshd.client("connect node..2")).failure("ssh-failed");
    assert!(first_steps(&report).contains(&format!(": {} node..2 rdmalens --version", sshd.ssh())));

    sshd.rc("chmod -x rdmalens");
    let mut client = sshd.client("connect node..2");
    client.env("RDMALENS_SSH", format!("PASSWORD=hunter2 {}", sshd.ssh()));
    assert!(!run(client).failure("not-installed").to_string().contains("hunter2"));
}

#[test]
fn ssh_starts_every_node_and_leaves_nothing() {
    let Some(sshd) = Sshd::start() else { return };
    let report =
        run(sshd.client("cluster --hosts 127.0.0.1,an..alias --time 20ms --rate 500M")).report();
    assert_eq!(measured_pairs(&report), [[0, 1]]);
    assert_eq!(sshd.processes(), []);
}
