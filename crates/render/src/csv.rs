//! A result's tables as one rectangle. The first column names the table, and the others are named
//! as in the JSON.

use model::Report;
use model::text::printable;
use serde_json::{Map, Value};

type Row = Map<String, Value>;

/// Each table's place in the JSON, and the fields that it takes from the row above it.
const TABLES: &[(&str, &[&str])] = &[
    ("cluster.retests", &[]),
    ("cluster.nodes", &[]),
    ("latency", &[]),
    ("bandwidth", &[]),
    ("connect", &[]),
    ("other_connects", &[]),
    ("connect.alone.steps", &[]),
    ("connect.steps", &[]),
    ("compare.figures", &[]),
    ("compare.steps", &[]),
    ("compare.layers", &[]),
    ("compare.setup", &[]),
    ("explain.completions", &[]),
    ("profile.layers", &[]),
    ("profile.parts.layers", &["host", "role", "rank"]),
    ("profile.layers.functions", &["name"]),
    ("profile.parts.calls.calls", &["host", "role", "rank"]),
    ("bandwidth.intervals", &["via", "bytes", "initiator", "device"]),
    ("doctor.machines.machine.ports", &["role"]),
    ("doctor.trials", &[]),
    ("check.parts", &[]),
    ("rails", &[]),
    ("hosts", &[]),
    ("findings", &[]),
];

/// Their names differ from run to run, and so would the columns.
const LEFT_OUT: [&str; 3] = ["counters", "libraries", "costliest_step"];

pub fn csv(report: &Report) -> String {
    // Half a million pairs are made into rows one at a time.
    let pairs = report.cluster.as_ref().map_or(&[][..], |result| &result.pairs);
    let mut rest = report.clone();
    rest.cluster.iter_mut().for_each(|result| result.pairs = Vec::new());
    let document = serde_json::to_value(rest).expect("a report is plain data");
    let rows_of = |table: &str, value: &Value, path: &[&str], inherited: &[&str]| {
        let mut rows = Vec::new();
        gather(
            value,
            path,
            inherited,
            &Row::from_iter([("table".to_owned(), table.into())]),
            &mut rows,
        );
        rows
    };
    let of_pair = |pair| {
        rows_of("cluster.pairs", &serde_json::to_value(pair).expect("so is a pair"), &[], &[])
    };
    let of_table = |(table, inherited): &(&str, &[&str])| {
        rows_of(table, &document, &table.split('.').collect::<Vec<_>>(), inherited)
    };
    let rows = || pairs.iter().flat_map(of_pair).chain(TABLES.iter().flat_map(of_table));

    let mut columns = vec!["table".to_owned()];
    for (name, _) in rows().flatten() {
        if !columns.contains(&name) {
            columns.push(name);
        }
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |cells: Vec<String>| writer.write_record(cells).expect("rows are equally long");
    write(columns.iter().map(|name| text(name)).collect());
    for row in rows() {
        write(columns.iter().map(|name| row.get(name).map(cell).unwrap_or_default()).collect());
    }
    String::from_utf8(writer.into_inner().expect("it is in memory")).expect("it was given text")
}

fn gather(value: &Value, path: &[&str], inherited: &[&str], lead: &Row, rows: &mut Vec<Row>) {
    match (value, path) {
        (Value::Array(items), _) => {
            items.iter().for_each(|item| gather(item, path, inherited, lead, rows));
        }
        (Value::Object(fields), []) => {
            let mut row = lead.clone();
            flatten("", fields, &mut row);
            rows.push(row);
        }
        (Value::Object(fields), [next, rest @ ..]) => {
            let mut lead = lead.clone();
            for (name, value) in
                fields.iter().filter(|(name, _)| inherited.contains(&name.as_str()))
            {
                // A function has a name of its own.
                lead.insert(if name == "name" { "layer" } else { name }.to_owned(), value.clone());
            }
            gather(fields.get(*next).unwrap_or(&Value::Null), rest, inherited, &lead, rows);
        }
        _ => {}
    }
}

fn flatten(prefix: &str, fields: &Row, row: &mut Row) {
    for (name, value) in fields.iter().filter(|(name, _)| !LEFT_OUT.contains(&name.as_str())) {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{name}."), inner, row),
            Value::Array(lines) if ["evidence", "next_steps"].contains(&name.as_str()) => {
                let lines: Vec<_> = lines.iter().filter_map(Value::as_str).collect();
                row.insert(name.clone(), lines.join(" | ").into());
            }
            Value::Array(_) => {}
            _ => _ = row.insert(format!("{prefix}{name}"), value.clone()),
        }
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(string) => text(string),
        other => other.to_string(),
    }
}

/// A spreadsheet would run what starts like a formula, and takes a leading `'` to mean text. Where
/// `;` parts the cells, one could start after that too.
fn text(string: &str) -> String {
    let defused = |piece: &str| match piece
        .trim_start_matches([' ', '"'])
        .starts_with(['=', '+', '-', '@'])
    {
        true => format!("'{piece}"),
        false => piece.to_owned(),
    };
    printable(string).split(';').map(defused).collect::<Vec<_>>().join(";")
}
