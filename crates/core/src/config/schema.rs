//! The config's JSON Schema, for editors. It is what the code that reads a config asks of each key that is absent.

use super::read::Reader;
use super::{Draft, KEYS, Plan};
use serde_json::{Value, json};

const MANUAL: &str = include_str!("../../../../docs/config.md");

/// The last cell of the manual's row for `key`.
fn meaning(key: &str) -> &'static str {
    let rows = MANUAL.lines().filter_map(|line| line.strip_prefix('|')?.strip_suffix('|'));
    let mut own = rows.filter(|row| row.split('|').next().is_some_and(|keys| keys.contains(&format!("`{key}`"))));
    own.next().and_then(|row| row.rsplit('|').next()).unwrap_or("").trim()
}

pub fn schema() -> Value {
    let draft = Draft::default();
    let mut reader = Reader::new(&draft);
    Plan::read(&mut reader);
    let mut schema = json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": "Surefoot config", "type": "object", "additionalProperties": false });
    for key in KEYS {
        let mut shape = reader.shapes.remove(*key).unwrap_or_default();
        shape["description"] =
            format!("{} {}", meaning(key), shape["description"].as_str().unwrap_or("")).trim().into();
        match key.split_once('.') {
            Some((table, name)) => {
                let own = &mut schema["properties"][table];
                // A full key that is pasted under another table shows as a table within it.
                (own["type"], own["additionalProperties"]) = ("object".into(), json!({ "type": "object" }));
                own["properties"][name] = shape;
            }
            None => schema["properties"][key] = shape,
        }
    }
    schema
}
