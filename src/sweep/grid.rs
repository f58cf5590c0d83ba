//! The values to vary, their combinations, and a folder's name for each.

use crate::diagnostic::{Code, Diagnostic, Result};
use std::str::FromStr;

const LONGEST_NAME: usize = 80;

/// `key=a,b,c`. A comma in brackets or quotes belongs to its value.
#[derive(Clone, Debug)]
pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

impl FromStr for Axis {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const FORM: &str = "expected a key and its values, as in train.learning_rate=0.001,0.003";
        let (key, list) = text.split_once('=').ok_or(FORM)?;
        let (mut depth, mut quote) = (0_usize, None);
        let parts = list.split(|c| {
            match (quote, c) {
                (None, '"' | '\'') => quote = Some(c),
                (None, '[') => depth += 1,
                (None, ']') => depth = depth.saturating_sub(1),
                _ if quote == Some(c) => quote = None,
                _ => {}
            }
            c == ',' && depth == 0 && quote.is_none()
        });
        let values = Vec::from_iter(parts.map(|value| value.trim().to_owned()));
        if values.iter().any(String::is_empty) { Err(FORM) } else { Ok(Self { key: key.trim().into(), values }) }
    }
}

/// A value of each axis, the last axis changing fastest.
pub fn combinations(axes: &[Axis]) -> Result<Vec<Vec<String>>> {
    let mut rows = vec![Vec::new()];
    for (nth, Axis { key, values }) in axes.iter().enumerate() {
        if axes[..nth].iter().any(|earlier| earlier.key == *key) {
            let error = Diagnostic::error(Code::Usage, format!("`{key}` is varied twice"));
            return Err(error.help("list all of its values in one `--vary`").into());
        }
        rows = rows
            .iter()
            .flat_map(|row| values.iter().map(|value| [&row[..], std::slice::from_ref(value)].concat()))
            .collect();
    }
    Ok(rows)
}

pub fn lines(axes: &[Axis], values: &[String]) -> Vec<String> {
    axes.iter().zip(values).map(|(axis, value)| format!("{}={value}", axis.key)).collect()
}

/// It depends on these values alone, so that a sweep can be widened later. Where it can't show them, a digest is added.
pub fn name(axes: &[Axis], values: &[String]) -> String {
    let parts =
        axes.iter().zip(values).map(|(axis, value)| format!("{}-{value}", axis.key.rsplit('.').next().unwrap_or("")));
    let whole = if axes.is_empty() { "run".into() } else { Vec::from_iter(parts).join("_") };
    let words = whole.split(|c: char| !(c.is_ascii_lowercase() || c.is_ascii_digit() || "_.-".contains(c)));
    let plain =
        String::from_iter(Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").chars().take(LONGEST_NAME));
    if plain == whole { plain } else { format!("{plain}-{:08x}", xxhash_rust::xxh3::xxh3_64(whole.as_bytes()) as u32) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_in_brackets_and_quotes_stay_in_their_value() {
        assert_eq!("a.b=[1,2], [3],'x,y',z".parse::<Axis>().unwrap().values, ["[1,2]", "[3]", "'x,y'", "z"]);
        assert!("a.b".parse::<Axis>().is_err() && "a.b=1,,2".parse::<Axis>().is_err());
    }

    #[test]
    fn values_that_look_alike_get_folders_of_their_own() {
        let axes = ["data.root=a/b,a b,A B,a-b,../$(x)".parse::<Axis>().unwrap()];
        let names =
            std::collections::BTreeSet::from_iter(combinations(&axes).unwrap().iter().map(|row| name(&axes, row)));
        assert!(
            names.len() == 5 && names.contains("root-a-b") && names.iter().all(|name| !name.contains(['/', '$', ' ']))
        );
    }
}
