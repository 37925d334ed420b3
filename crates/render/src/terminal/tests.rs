use model::Cause;

use super::*;

fn shown(columns: Option<usize>, write: impl FnOnce(&mut Terminal)) -> String {
    let mut page = Terminal::new(columns);
    write(&mut page);
    [DIM, BOLD].iter().fold(page.finish().replace("\x1b[0m", ""), |text, style| {
        text.replace(&style.to_string(), "")
    })
}

fn table(header: &[&str], rows: &[&[&str]]) -> Table {
    let rows = rows.iter().map(|row| Table::new(row).header).collect();
    Table { rows, ..Table::new(header) }
}

#[test]
fn a_wide_table_is_split_and_repeats_the_names() {
    let row = ["TCP", "8 B", "1.20 us", "1.30 us", "10,000"];
    let table = table(&["", "size", "min", "median", "count"], &[&row]);
    let table = Table { has_two_name_columns: true, ..table };
    assert_eq!(
        shown(Some(30), |page| page.table(&table)),
        "       size      min   median\n  TCP   8 B  1.20 us  1.30 us\n\n       size   count\n  TCP   8 B  10,000\n"
    );
    assert_eq!(shown(None, |page| page.table(&table)).lines().count(), 2);
}

#[test]
fn long_names_get_lines_of_their_own() {
    let row = ["round trip of RC send", "1.20 us", "1.30 us", "in the noise"];
    assert_eq!(
        shown(Some(30), |page| page.table(&table(&["", "old", "new", ""], &[&row]))),
        "        old      new\n  round trip of RC send\n    1.20 us  1.30 us\n    in the noise\n"
    );
}

#[test]
fn columns_line_up_by_display_width() {
    let table = table(&["node", "n"], &[&["节点", "1"], &["e\u{301}", "2"], &["\t", "3"]]);
    let expected = "  node  n\n  节点  1\n  e\u{301}     2\n  \\t    3\n";
    assert_eq!(shown(None, |page| page.table(&table)), expected);
}

#[test]
fn figures_and_commands_are_never_wrapped() {
    let finding = Finding::new("test.wrapping", Cause::LINK_DOWN, "It gave 12.5 Gb/s in 3 ms")
        .next("Start `rdmalens serve --once` there, and wait for 10 s.")
        .next_command("Then look", "grep 'a: b, c' /var/log/messages | tail -n 20.");
    for columns in (0..130).chain([10_000]) {
        let text = shown(Some(columns), |page| page.finding(&finding));
        for piece in ["12.5 Gb/s", "3 ms", "`rdmalens serve --once`", "10 s."] {
            assert!(text.contains(piece), "{text}");
        }
        assert!(text.contains(finding.next_steps[1].command.as_ref().unwrap()), "{text}");
    }
}

#[test]
fn a_step_without_a_command_is_wrapped_whatever_its_punctuation() {
    let step = format!("Ask: {}", "someone ".repeat(40));
    let finding = Finding::new("test.prose", Cause::LINK_DOWN, "down").next(step);
    for (columns, widest) in [(Some(60), 60), (None, 100), (Some(10_000), 120)] {
        let text = shown(columns, |page| page.finding(&finding));
        let longest = text.lines().map(str::len).max().unwrap();
        assert!((widest - 8..=widest).contains(&longest), "{text}");
    }
}
