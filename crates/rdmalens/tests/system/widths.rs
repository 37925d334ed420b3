//! Text fits the terminal.

use crate::harness::*;
use crate::results::{SAMPLES, sample_paths};
use crate::terminal::on_terminal;

fn shown(command: std::process::Command) -> String {
    let finished = run(command);
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    anstream::adapter::strip_str(&finished.stdout).to_string().replace('\r', "")
}

#[test]
fn every_sample_fits_and_keeps_every_figure() {
    for path in sample_paths() {
        let arguments = format!("report {}", path.display());
        let piped = shown(rdmalens(&arguments));
        for columns in [60, 80, 160] {
            let text = shown(on_terminal(columns, &arguments));
            let is_command = |line: &str| line.trim_start().starts_with("rdmalens ");
            for line in text.lines().filter(|line| !is_command(line) && line.trim().contains(' ')) {
                assert!(line.chars().count() <= columns.into(), "at {columns}: {line}");
            }
            for figure in piped.split_whitespace().filter(|it| it.contains(char::is_numeric)) {
                assert!(text.contains(figure), "at {columns}, {figure} is lost:\n{text}");
            }
        }
    }
}

#[test]
fn columns_overrides_the_terminal_unless_it_is_no_width() {
    let arguments = format!("report {SAMPLES}/schema-1-profile.json");
    let with = |mut command: std::process::Command, columns| {
        command.env("COLUMNS", columns);
        shown(command)
    };
    let (narrow, piped) = (shown(on_terminal(60, &arguments)), shown(rdmalens(&arguments)));
    assert_ne!(narrow, piped);
    assert_eq!(with(rdmalens(&arguments), "60"), narrow);
    assert_eq!(with(on_terminal(160, &arguments), "60"), narrow);
    assert_eq!(shown(on_terminal(0, &arguments)), piped);
    for no_width in ["", "0", "-5", "wide", "99999999999999999999999"] {
        assert_eq!(with(rdmalens(&arguments), no_width), piped);
    }
    for absurd in ["1", "10000", "18446744073709551615"] {
        assert!(with(rdmalens(&arguments), absurd).contains("other-kernel"));
    }
}
