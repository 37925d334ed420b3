//! The command that ssh gives to the login shell on the host. It works in sh, csh and fish alike.

/// A script for `sh` that finds rdmalens and runs it. Its first argument is our own path, which is
/// tried last, for hosts that share a file system with us. That path is used only if root or the user
/// owns every part of it: under /tmp, for example, another user could have put a program there.
///
/// `printf` builds the announcement from pieces, so that a login that echoes the command does not
/// seem to make one.
const FIND_AND_RUN: &str = r#"
own=$1; shift;
for it in "$(command -v rdmalens)" "$HOME/.local/bin/rdmalens" "$HOME/.cargo/bin/rdmalens"; do
    [ -f "$it" ] && [ -x "$it" ] && exec "$it" "$@";
done;
it=$own; me=$(id -u);
while [ -n "$it" ] && [ -n "$(find "$it" -prune -user 0 -print -o -user "$me" -print 2>/dev/null)" ];
    do it=${it%/*};
done;
[ -z "$it" ] && [ -f "$own" ] && [ -x "$own" ] && exec "$own" "$@";
printf "@%s {\"is\":\"absent\",\"system\":\"%s\"}\n" rdmalens "$(uname -sm)";
exit 127
"#;

/// `own_path` is absolute or empty. No argument may hold a newline, since csh cannot quote one.
pub(super) fn remote_command(own_path: &str, arguments: &[&str]) -> String {
    let script = FIND_AND_RUN.split_whitespace().collect::<Vec<_>>().join(" ");
    let own_path = if own_path.contains('\n') { "" } else { own_path };
    let words = [&["sh", "-c", &script, "sh", own_path], arguments].concat();
    format!("exec {}", words.into_iter().map(quote).collect::<Vec<_>>().join(" "))
}

/// Quotes a word for any shell. Inside single quotes, csh still acts on `!`, and fish on `\`.
fn quote(word: &str) -> String {
    let escape = |c| if matches!(c, '\'' | '!' | '\\') { format!(r"'\{c}'") } else { c.into() };
    format!("'{}'", word.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{chown, symlink};
    use std::path::Path;
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use protocol::announcement::Announcement;

    use super::*;

    /// Runs `line` with only the script's own tools on the path, since rdmalens may be installed here.
    fn output(home: &Path, line: &str) -> String {
        for tool in ["sh", "find", "id", "uname"] {
            let places = ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(tool));
            let _ = symlink(places.iter().find(|it| it.exists()).unwrap(), home.join(tool));
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).env("HOME", home).env("PATH", home);
        String::from_utf8(shell.output().unwrap().stdout).unwrap()
    }

    #[test]
    fn our_own_path_is_run_unless_it_leads_through_another_users_folder() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("it's here!");
        fs::create_dir(&folder).unwrap();
        symlink("/bin/echo", folder.join("echo")).unwrap();
        let line = remote_command(folder.join("echo").to_str().unwrap(), &["serve", "a  b"]);
        assert_eq!(Announcement::parse(&line), None);
        assert_eq!(output(home.path(), &line), "serve a  b\n");

        // Only root can give a folder away.
        if rustix::process::geteuid().is_root() {
            chown(&folder, Some(65534), None).unwrap();
        } else {
            fs::remove_dir_all(&folder).unwrap();
        }
        for line in [line, remote_command("", &[])] {
            let said = Announcement::parse(&output(home.path(), &line));
            let Some(Announcement::Absent { system }) = said else { panic!("{said:?}") };
            assert!(system.contains("Linux"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_quoted_word_stays_one_word(word in r#"([ -~µ]|['!\\"$`]){0,24}"#) {
            let line = format!("printf '[%s]' {}", quote(&word));
            let printed = Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(printed).unwrap(), format!("[{word}]"));
        }
    }
}
