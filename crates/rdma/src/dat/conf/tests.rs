//! Every file here is synthetic.

use std::net::Ipv4Addr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const GOOD: &str = r#"a u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" """#;
const SCM: &str = r#"s u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "mlx5_0 1" """#;

fn conf(text: &str) -> DatConf {
    DatConf::parse("dat.conf", text.as_bytes())
}

fn complaint<T>(result: Result<T, Fault>) -> (String, String) {
    match result.err() {
        Some(Fault::DatConf { problem, fix }) => (problem, fix),
        other => panic!("expected a fault of dat.conf, not {other:?}"),
    }
}

#[test]
fn each_way_of_being_wrong_has_its_own_message_with_the_line() {
    let cases = [
        (r#" """#, "", "has 7 fields, not 8"),
        (r#" dapl.2.0 "ib0 0" """#, "", "has 5 fields, not 8"),
        (r#""ib0 0""#, "ib0 0", "has 9 fields, not 8"),
        (r#"dapl.2.0 "ib0 0" """#, "\\\n dapl.2.0", "cannot be continued"),
        (r#"0" """#, "0", "never closed"),
        (r#""ib0 0""#, "“ib0 0”", "wrong kind of quotes"),
        ("u2.0", "u1.2", "API version u1.2, not u2.0"),
        ("u2.0", "k2.0", "kernel's API"),
        ("u2.0", "2.0", "'2.0' for its API version"),
        ("nonthreadsafe", "threadsafe", "marked threadsafe"),
        ("nonthreadsafe", "safe\x1b", r"'safe\u{1b}' for its thread safety"),
        ("default", "nondefault", "marked nondefault"),
        ("default", "yes", "'yes' for its fourth field"),
        ("libdaplofa.so.2", r#""""#, "names no library"),
        ("dapl.2.0", "dapl2.0", "'dapl2.0' for its provider version"),
        ("ib0 0", "ib0", r#""ib0" for its adapter parameters"#),
        (r#"fa.so.2 dapl.2.0 "ib0 0"#, r#"scm.so dapl.2.0 "x y"#, r#""x y" for its adapter"#),
        ("ib0", "i\0b", "not text"),
    ];
    for (right, wrong, expected) in cases {
        let conf = conf(&format!("# comment\n\n{}\n{SCM}", GOOD.replace(right, wrong)));
        let (problem, _) = complaint(conf.named("a", |_| Ok(())));
        assert!(problem.starts_with("dat.conf, line 3: a "), "{problem}");
        assert!(problem.contains(expected), "{problem}");
        assert!(conf.named("s", |_| Ok(())).is_ok(), "a bad line costs only itself: {problem}");
    }
}

#[test]
fn comments_quotes_and_escapes() {
    let split = |text| line::split(text).0;
    assert_eq!(split("a#b\t\"c # \\\"d\\\\\" \"\" # e"), ["a#b", "c # \"d\\", ""]);
    assert!(split("  # a b").is_empty());
}

#[test]
fn a_line_pasted_from_a_page_or_a_terminal_reads_like_a_clean_one() {
    let entries = |text: &str| conf(text).entries().cloned().collect::<Vec<_>>();
    assert_eq!(entries(&SCM.replace(' ', "\u{a0}")), [entries(SCM).remove(0)]);
    assert_eq!(entries(&SCM.replace("mlx5", "\x1b[01;31mmlx5\x1b[m")), entries(SCM));
}

#[test]
fn duplicates_are_tried_until_a_library_loads() {
    let lines = [GOOD.replace("u2", "u1"), GOOD.replace("libdaplofa", "gone"), GOOD.into()];
    let loads = |entry: &DatEntry| match entry.kind() {
        ProviderKind::Cma => Ok(()),
        _ => Err(entry.unloadable("no such file")),
    };
    assert_eq!(conf(&lines.join("\n")).named("a", loads).unwrap().place, "dat.conf, line 3");
    let (problem, _) = complaint(conf(&lines[..2].join("\n")).named("a", loads));
    assert_eq!(problem, "dat.conf, line 2: a names a library that cannot be loaded: no such file");
}

#[test]
fn an_unknown_name_gets_the_nearest_first() {
    let (problem, fix) = complaint(conf(&format!("{GOOD}\n{SCM}")).named("S", |_| Ok(())));
    assert_eq!(problem, "dat.conf has no entry named S");
    assert_eq!(fix, "Name one that it has: s, a.");
}

#[test]
fn the_file_is_found_as_libdat2_finds_it() {
    let folder = tempfile::tempdir().unwrap();
    let [absent, second, huge] = ["absent", "second", "huge"].map(|name| folder.path().join(name));
    std::fs::write(&second, GOOD).unwrap();
    std::fs::write(&huge, vec![b'#'; MOST_BYTES as usize + 1]).unwrap();
    assert!(DatConf::find_in(None, &[&absent]).unwrap().is_none());
    assert_eq!(DatConf::find_in(None, &[&absent, &second]).unwrap().unwrap().entries().count(), 1);
    let (problem, _) = complaint(DatConf::find_in(Some(&absent), &[&second]));
    assert!(problem.starts_with("DAT_OVERRIDE names"), "{problem}");
    assert!(complaint(DatConf::find_in(None, &[&huge])).0.ends_with("it is over 1 MiB"));
}

#[test]
fn the_entry_must_fit_the_port() {
    let (port, ip) = (PortName { device: "mlx5_0".into(), port: 1 }, Ipv4Addr::LOCALHOST.into());
    let choose = |text: &str, named, qp_type| {
        entry_for(Some(&conf(text)), named, (&port, ip), qp_type, |_| Ok(())).map(|it| it.name)
    };
    let elsewhere = GOOD.replace("ib0", "198.51.100.1");
    let all = format!("{elsewhere}\n{SCM}\n{}", cma_line("c", "lo"));
    assert_eq!(choose(&all, None, QpType::Rc).unwrap(), "c");
    assert_eq!(choose(&all, None, QpType::Ud).unwrap(), "s");
    assert_eq!(choose(&all, Some("s"), QpType::Rc).unwrap(), "s");
    let (problem, fix) = complaint(choose(&all, Some("a"), QpType::Rc));
    assert!(problem.ends_with("but this test runs on mlx5_0 port 1 (127.0.0.1)"), "{problem}");
    assert!(fix.ends_with("Use c."), "{fix}");

    for qp_type in [QpType::Rc, QpType::Ud] {
        let (_, fix) = complaint(choose(&elsewhere, None, qp_type));
        let line = fix.strip_prefix("Add this line to dat.conf: ").unwrap();
        assert!(choose(line, None, qp_type).is_ok(), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn quoted_fields_read_back(fields in prop::collection::vec("[ -~]{0,12}", 0..10)) {
        let quote = |field: &String| format!("\"{}\"", field.replace('\\', "\\\\").replace('"', "\\\""));
        let text = fields.iter().map(quote).collect::<Vec<_>>().join(" \t");
        prop_assert_eq!(line::split(&text), (fields, false));
    }

    #[test]
    fn a_damaged_line_gives_an_entry_or_a_printable_message(
        at in 0..GOOD.len(), junk in prop::collection::vec(any::<u8>(), 1..6),
    ) {
        let bytes = [&GOOD.as_bytes()[..at], &junk, &GOOD.as_bytes()[at..]].concat();
        match DatConf::parse("dat.conf", &bytes).named("a", |_| Ok(())) {
            Ok(entry) => prop_assert!(!entry.parameters.contains('\0')),
            fault => {
                let (problem, fix) = complaint(fault);
                prop_assert!(!(problem + &fix).contains(char::is_control));
            }
        }
    }
}
