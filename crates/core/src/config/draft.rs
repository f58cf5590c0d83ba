//! What the user wrote, before anyone asks what it means.

use super::{KEYS, PRESETS, keys};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Origin, Result, SourceText};
use crate::words::{list, nearest};
use crate::{files, limits};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use toml::Value;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub value: Value,
    pub origin: Origin,
    /// The folder of the file that it stood in.
    pub folder: Option<PathBuf>,
}

/// Known keys with unchecked values.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub(super) entries: BTreeMap<&'static str, Entry>,
    /// Reported with the bad values, in one pass.
    pub(super) problems: Diagnostics,
    source: Option<String>,
}

/// A line that can be pasted into a config, or given to `--set`.
pub fn setting(key: &str, value: impl Into<Value>) -> String {
    format!("{key} = {}", one_line(&value.into()))
}

fn one_line(value: &Value) -> String {
    match value {
        // JSON's escapes are also TOML's, and unlike the `toml` crate it never writes a multi-line string.
        Value::String(text) if text.contains(char::is_control) => {
            serde_json::json!(text).to_string().replace('\x7f', "\\u007f")
        }
        Value::Array(items) => format!("[{}]", items.iter().map(one_line).collect::<Vec<_>>().join(", ")),
        _ => value.to_string(),
    }
}

impl Draft {
    /// Looks in the working folder, then in `configs/`, then among the presets.
    pub fn find(name: &Path) -> Result<Self> {
        let names = [name.to_owned(), name.with_added_extension("toml")];
        let places = [Path::new(""), Path::new("configs")].map(|folder| names.each_ref().map(|name| folder.join(name)));
        if let Some(path) = places.iter().flatten().find(|path| path.exists() && !path.is_dir()) {
            return Self::load(path);
        }
        if let Some((preset, text)) = PRESETS.iter().find(|(preset, _)| names.contains(&preset.into())) {
            return Self::parse(&format!("built-in {preset}"), text, None);
        }
        let presets = || PRESETS.iter().map(|(preset, _)| *preset);
        let missing = Diagnostic::error(Code::ConfigFile, format!("there is no config file `{}`", name.display()))
            .note(format!("looked in the working folder, in configs/, and among the presets: {}", list(presets())));
        Err(match nearest(&name.to_string_lossy(), presets()) {
            Some(preset) => missing.help(format!("did you mean `{preset}`?")),
            None => missing.help("`surefoot init DIR` writes a config for a data folder"),
        }
        .into())
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = files::read_text(path, limits::CONFIG_BYTES).map_err(|cause| {
            Diagnostic::error(Code::ConfigFile, format!("can't read the config: {cause}"))
                .file(path.display())
                .help("`--config` takes a TOML file; `surefoot init DIR` writes one")
        })?;
        Self::parse(&path.display().to_string(), &text, path.parent())
    }

    /// Relative paths are looked for in `folder` first.
    pub fn parse(name: &str, text: &str, folder: Option<&Path>) -> Result<Self> {
        let source = Arc::new(SourceText { name: name.into(), text: text.into() });
        let table = DeTable::parse(text).map_err(|error| syntax_error(&source, &error))?;
        let mut draft = Self { source: Some(name.into()), ..Self::default() };
        draft.add_table(table.get_ref(), "", &source, folder);
        Ok(draft)
    }

    fn add_table(&mut self, table: &DeTable, prefix: &str, source: &Arc<SourceText>, folder: Option<&Path>) {
        let at = |span| Origin { source: source.clone(), span };
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let path = format!("{prefix}{}", name.get_ref());
            match (keys::known(&path), value.get_ref()) {
                (Some(key), written) => {
                    let entry =
                        Entry { value: plain(written), origin: at(value.span()), folder: folder.map(Into::into) };
                    if let Some(earlier) = self.entries.insert(key, entry) {
                        let twice = Diagnostic::error(Code::Conflict, format!("`{key}` is set twice"));
                        let twice = twice.mark(&earlier.origin, "here").mark(&at(value.span()), "and here");
                        self.problems.push(twice.help("delete the line that you don't want"));
                    }
                }
                (None, DeValue::Table(inner)) => self.add_table(inner, &format!("{path}."), source, folder),
                (None, _) => self.problems.push(unknown_key(&path, &at(name.span()))),
            }
        }
    }

    /// Applies a `key=value`. A value that isn't TOML is taken as text, because the shell has eaten its quotes.
    pub fn set(&mut self, assignment: &str) {
        let source = Arc::new(SourceText { name: "--set".into(), text: assignment.into() });
        let at = |span: Range<usize>| Origin { source: source.clone(), span };
        let Some((path, written)) = assignment.split_once('=') else {
            let error =
                Diagnostic::error(Code::Syntax, "`--set` takes key=value").mark(&at(0..assignment.len()), "no `=`");
            return self.problems.push(error.help("for example, `--set train.epochs=10`"));
        };
        let Some(key) = keys::known(path.trim()) else {
            return self.problems.push(unknown_key(path.trim(), &at(0..path.trim_end().len())));
        };
        let written = written.trim_start();
        let origin = at(assignment.len() - written.len()..assignment.len());
        let value = DeValue::parse(written.trim_end()).map_or_else(|_| written.into(), |value| plain(value.get_ref()));
        self.insert(key, Entry { value, origin, folder: None });
    }

    /// Applies `--data`.
    pub fn set_root(&mut self, root: &Path) {
        let text = root.to_string_lossy().into_owned();
        let source = Arc::new(SourceText { name: "--data".into(), text: text.clone() });
        let origin = Origin { source, span: 0..text.len() };
        self.insert("data.root", Entry { value: text.into(), origin, folder: None });
    }

    fn insert(&mut self, key: &'static str, entry: Entry) {
        // A flag overrides the file, also where the file has the setting's alternative.
        let rivals = [
            ("data.root", "data.synthetic"),
            ("data.synthetic", "data.root"),
            ("data.patch", "data.size"),
            ("data.size", "data.patch"),
            ("data.size", "data.patches"),
            ("data.size", "data.foreground"),
            ("train.epochs", "train.minutes"),
            ("train.epochs", "train.steps"),
            ("train.minutes", "train.steps"),
        ];
        for (_, rival) in rivals.iter().filter(|(own, _)| *own == key) {
            _ = self.entries.remove(rival);
        }
        self.entries.insert(key, entry);
    }

    /// The file or preset that this came from.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    pub fn origin(&self, key: &str) -> Option<&Origin> {
        debug_assert!(KEYS.contains(&key));
        self.entries.get(key).map(|entry| &entry.origin)
    }

    /// Each setting that differs in `other`, as `key = value` here and there.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'static str, [String; 2])> {
        KEYS.iter().filter_map(move |&key| {
            let line = |draft: &Self| {
                draft.entries.get(key).map_or_else(|| format!("no {key}"), |entry| setting(key, entry.value.clone()))
            };
            Some((key, [line(self), line(other)])).filter(|(_, [here, there])| here != there)
        })
    }

    /// A config file with these values, and `comment(key)` above each.
    pub fn to_toml(&self, comment: impl Fn(&str) -> Option<String>) -> String {
        let mut text = String::new();
        let mut current = "";
        for key in KEYS {
            let Some(entry) = self.entries.get(key) else { continue };
            let (table, name) = key.split_once('.').unwrap_or(("", key));
            if table != current {
                text += &format!("\n[{table}]\n");
                current = table;
            }
            text.extend(comment(key).iter().flat_map(|comment| comment.lines()).map(|line| format!("# {line}\n")));
            text += &(setting(name, entry.value.clone()) + "\n");
        }
        text
    }
}

fn plain(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        // Too large for any setting, and reported as such.
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map_or(f64::INFINITY.into(), Into::into)
        }
        DeValue::Float(number) => number.as_str().parse().unwrap_or(f64::NAN).into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(date) => date.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| plain(item.get_ref())).collect::<Vec<_>>().into(),
        DeValue::Table(_) => toml::Table::new().into(),
    }
}

fn unknown_key(path: &str, origin: &Origin) -> Diagnostic {
    let error = Diagnostic::error(Code::UnknownKey, format!("there is no setting `{path}`")).mark(origin, "unknown");
    let Some(key) = keys::meant(path) else {
        let table = path.split_once('.').map_or("", |(table, _)| table);
        let siblings: Vec<_> = KEYS.iter().filter_map(|key| key.strip_prefix(table)?.strip_prefix('.')).collect();
        return error.help(match siblings[..] {
            [] => "the tables are [data], [augment], [model], [loss] and [train]".into(),
            _ => format!("[{table}] has: {}", siblings.join(", ")),
        });
    };
    error.help(match key.split_once('.') {
        Some((table, _)) if !path.starts_with(&format!("{table}.")) => {
            format!("did you mean `{key}`? It belongs under [{table}]")
        }
        None if path.contains('.') => format!("did you mean `{key}`? It belongs above the first table"),
        _ => format!("did you mean `{key}`?"),
    })
}

fn syntax_error(source: &Arc<SourceText>, error: &toml::de::Error) -> Diagnostic {
    let text = &source.text;
    let span = error.span().unwrap_or(0..0);
    let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
    let line = text[text[..span.start].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or("");
    let help = if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.contains('\u{a0}') {
        "the line holds a no-break space: type its spaces again"
    } else if line.contains('\\') {
        "a backslash needs single quotes around the text, as in 'C:\\data'"
    } else if error.message().contains("duplicate") {
        "a key or [table] may stand only once; a line such as `data.ignore = 255` goes at the end of the file"
    } else {
        "a line is `key = value` or `[table]`; text needs quotes, and a decimal number a point"
    };
    Diagnostic::error(Code::Syntax, "the config isn't valid TOML")
        .mark(&Origin { source: source.clone(), span }, error.message())
        .help(help)
}
