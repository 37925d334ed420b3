//! Writes `docs/result.schema.json` from the types, and checks that the file is current.

use serde_json::{Value, json};

use crate::connect::Step;
use crate::profile::Layer;
use crate::{Cause, Report};

fn schema() -> String {
    let mut schema = Value::from(schemars::schema_for!(Report));
    schema["title"] = json!("A result of rdmalens");
    schema["description"] = json!(
        "Times are nanoseconds, sizes bytes, and rates per second. Later releases add fields, \
         causes, steps and layers: ignore those that you do not know."
    );
    let steps: Vec<_> = Step::ALL.iter().map(|step| step.name()).collect();
    let causes: Vec<_> = Cause::ALL.iter().map(|(cause, _)| cause.name()).collect();
    // As examples and not as enums, since the lists are open.
    for (place, names) in [
        ("/$defs/StepTime/properties/name", json!(steps)),
        ("/$defs/LayerTime/properties/name", json!(Layer::ALL)),
        ("/$defs/Cause", json!(causes)),
    ] {
        schema.pointer_mut(place).unwrap()["examples"] = names;
    }
    serde_json::to_string_pretty(&schema).unwrap() + "\n"
}

#[test]
fn the_manual_has_the_current_schema() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/result.schema.json");
    if std::env::var_os("WRITE_DOCS").is_some() {
        std::fs::write(path, schema()).unwrap();
    }
    let published: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert!(
        published == serde_json::from_str::<Value>(&schema()).unwrap(),
        "run: cargo xtask docs"
    );
}
