//! `--csv`, and the checks of `--html` that need no browser.

use crate::results::*;

fn rows(csv: &str) -> Vec<std::collections::BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_steps_command_is_code_in_a_page_and_no_column_of_a_csv() {
    let mut result = sample("explain");
    result["findings"][0]["next_steps"] = serde_json::json!(["Look: here", "Run: cat <a"]);
    result["findings"][0]["commands"] = serde_json::json!(["cat <a"]);
    result["findings"][0]["rule"] = "port.down".into();
    let folder = Folder::with(&[("a", &result)]);
    let rows = rows(&folder.run("report a --csv --html page.html").stdout);
    let finding = rows.iter().find(|row| row["table"] == "findings").unwrap();
    assert_eq!(finding["next_steps"], "Look: here | Run: cat <a");
    assert!(!finding.contains_key("commands"));
    let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(page.contains("<li>Look: here</li><li>Run: <code>cat &lt;a</code></li>"), "{page}");
}

#[test]
fn csv_has_the_figures_of_the_json() {
    let result = sample("check-parts");
    let rows = rows(&Folder::with(&[("a", &result)]).run("report a --csv").stdout);
    let of = |table: &str, column: &str| -> Vec<String> {
        rows.iter().filter(|row| row["table"] == table).map(|row| row[column].clone()).collect()
    };
    let in_json = |table: &str, place: &str| -> Vec<String> {
        result[table]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row.pointer(place).unwrap().to_string())
            .collect()
    };
    assert_eq!(of("latency", "round_trip_ns.p50"), in_json("latency", "/round_trip_ns/p50"));
    assert_eq!(of("bandwidth", "bits_per_second"), in_json("bandwidth", "/bits_per_second"));
    assert_eq!(of("hosts", "name"), ["node1", "node2"]);
    assert_eq!(
        of("connect.steps", "name").len(),
        result["connect"]["steps"].as_array().unwrap().len()
    );
    assert!(of("profile.parts.layers", "role").contains(&"server".to_owned()));
}

#[test]
fn no_cell_of_a_csv_is_a_formula() {
    for text in [HOSTILE, "+1", " -1", "@a", "\t=1", "a;=1", "a\n=1"] {
        let mut marked = 0;
        for name in ["check-parts", "explain", "compare"] {
            let shown =
                Folder::with(&[("a", &with_text(sample(name), text))]).run("report a --csv");
            for cell in rows(&shown.stdout).iter().flat_map(|row| row.values()) {
                let is_formula = |piece: &str| piece.trim_start().starts_with(['=', '+', '-', '@']);
                assert!(
                    cell.parse::<f64>().is_ok_and(|_| *cell != text)
                        || !cell.split([';', '\n']).any(is_formula),
                    "{cell}"
                );
                marked += usize::from(cell.contains(['\'', '\\']));
            }
        }
        assert!(marked > 10, "{text}");
    }
}
