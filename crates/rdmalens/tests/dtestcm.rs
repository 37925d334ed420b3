//! Tests of dtestcm's flags and dat.conf. Every run ends before it uses a device or a socket, and
//! every dat.conf here is synthetic.

use std::path::Path;
use std::process::Command;

const PROGRAM: &str = env!("CARGO_BIN_EXE_rdmalens");
const ENTRY: &str = r#"mine u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "nosuch0 0" """#;

/// Runs the command, and returns its status and all of its output joined into one line.
fn finish(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn dtestcm(flags: &str, conf: &Path) -> (Option<i32>, String) {
    finish(Command::new(PROGRAM).arg("dtestcm").args(flags.split(' ')).env("DAT_OVERRIDE", conf))
}

fn with_conf(flags: &str, bytes: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    let conf = folder.path().join("dat.conf");
    std::fs::write(&conf, bytes).unwrap();
    let (status, text) = dtestcm(flags, &conf);
    assert_eq!(status, Some(1), "{text}");
    assert!(text.contains("[dat-conf]"), "{text}");
    text.replace(&*conf.to_string_lossy(), "dat.conf")
}

#[test]
fn a_bad_flag_exits_2_and_is_named() {
    let long_name = format!("-P {}", "x".repeat(64));
    let cases = [
        "-c 0",
        "-c -5",
        "-c ten",
        "-c 10x",
        "-c 1000001",
        "-c",
        "-b 0",
        "-p 0",
        "-p 2147483648",
        "-p 65500 -m",
        "-d -1",
        "-d soon",
        "-h",
        "-q 1",
        "-l 1",
        "--timeout 0",
        &long_name,
    ];
    for flags in cases {
        let (status, text) = dtestcm(flags, Path::new("/dev/null"));
        assert_eq!(status, Some(2), "{flags}: {text}");
        assert!(text.contains(flags.split(' ').next().unwrap()), "{flags}: {text}");
    }
}

#[test]
fn flags_may_be_spelled_as_getopt_takes_them() {
    for flags in ["-c 10", "-c10", "-c=10", "-mwvu", "-mwc10 -c 5", "-h 127.0.0.1 -s", "-d 0.5"] {
        let text = with_conf(&format!("{flags} -Pother"), ENTRY);
        assert!(text.contains("On the server"), "{flags}: {text}");
        assert!(text.contains("dat.conf has no entry named other"), "{flags}: {text}");
    }
}

#[test]
fn a_link_named_dtestcm_is_that_command() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("dtestcm");
    std::os::unix::fs::symlink(PROGRAM, &link).unwrap();
    let (status, text) = finish(Command::new(link).arg("--help"));
    assert_eq!(status, Some(0));
    assert!(text.contains("Usage: dtestcm [OPTIONS]") && text.contains("-h <HOST>"), "{text}");
}

#[test]
fn each_mistake_in_dat_conf_is_named_with_its_line() {
    let cases = [
        (r#" """#, "", "has 7 fields, not 8"),
        ("u2.0", "u1.2", "is for API version u1.2"),
        ("u2.0", "k2.0", "is for the kernel's API"),
        ("nonthreadsafe", "threadsafe", "is marked threadsafe"),
        ("default", "nondefault", "is marked nondefault"),
        (r#"0" """#, "0", "has a quote that is never closed"),
        ("", "", "names nosuch0, which is no interface"),
    ];
    for (right, wrong, expected) in cases {
        let text = with_conf("-P mine", format!("# first\n{}\n", ENTRY.replacen(right, wrong, 1)));
        assert!(text.contains(&format!("dat.conf, line 2: mine {expected}")), "{text}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = format!("# first\n{ENTRY}\n");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = with_conf("-P mine", clean);
    assert_eq!(with_conf("-P mine", windows), expected);
    assert_eq!(with_conf("-P mine", utf16), expected);
}

#[test]
fn an_override_that_cannot_be_read_is_not_passed_over() {
    for (path, why) in
        [("/no/such/file", "No such file"), ("/", "directory"), ("/dev/zero", "1 MiB")]
    {
        let (status, text) = dtestcm("-P mine", Path::new(path));
        assert_eq!(status, Some(1));
        assert!(
            text.contains(&format!("DAT_OVERRIDE names {path}")) && text.contains(why),
            "{text}"
        );
    }
}
