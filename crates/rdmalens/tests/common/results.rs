//! Saved results to test with: the samples, and edits of them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::*;

pub const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

/// Text that would do harm if a page, a spreadsheet or a terminal interpreted it.
pub const HOSTILE: &str =
    "=1+1</title></style></svg><script>document.title='ran'</script><img src=x>\"'&\u{1b}[2J";

pub fn sample_paths() -> Vec<PathBuf> {
    let paths: Vec<_> =
        std::fs::read_dir(SAMPLES).unwrap().map(|file| file.unwrap().path()).collect();
    assert!(paths.len() > 5);
    paths
}

pub fn read(path: &Path) -> Value {
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub fn sample(name: &str) -> Value {
    read(&Path::new(SAMPLES).join(format!("schema-1-{name}.json")))
}

/// A temporary folder in which commands run, so that they can use short file names.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &Value)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, result)| folder.write(name, &result.to_string()));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn run(&self, arguments: &str) -> Finished {
        let mut command = rdmalens(arguments);
        command.current_dir(self.0.path());
        run(command)
    }

    /// Runs a shell script in the folder. `$0` is the binary.
    pub fn shell(&self, script: &str) -> Finished {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", script, BINARY]).env("RDMALENS_KEY", KEY).current_dir(self.0.path());
        run(command)
    }
}

/// Returns every value in `value` that is neither an object nor an array.
pub fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// Puts `text` in every string field that accepts free text.
pub fn with_text(mut result: Value, text: &str) -> Value {
    let mut is_free = std::collections::BTreeMap::new();
    let mut places = Vec::new();
    strings(&result, String::new(), &mut places);
    for place in places {
        let kind: String = place.chars().filter(|c| !c.is_ascii_digit()).collect();
        let free = *is_free.entry(kind).or_insert_with(|| {
            let mut tried = result.clone();
            *tried.pointer_mut(&place).unwrap() = text.into();
            serde_json::from_value::<model::Report>(tried).is_ok()
        });
        if free {
            *result.pointer_mut(&place).unwrap() = text.into();
        }
    }
    result
}

fn strings(value: &Value, place: String, places: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| {
            strings(it, format!("{place}/{}", key.replace('/', "~1")), places)
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, it)| strings(it, format!("{place}/{at}"), places)),
        Value::String(_) => places.push(place),
        _ => {}
    }
}
