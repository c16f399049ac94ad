//! The `--config` file: TOML whose keys are a command's flags, with broker settings under `[set]`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use loglane_state::Settings;
use loglane_state::config::{excerpt, nearest};
use toml::{Table, Value};

use crate::error::Error;

#[derive(Debug)]
pub struct ConfigFile {
    path: PathBuf,
    /// Values as they would be typed after a flag, by the flag's id.
    pub flags: BTreeMap<String, String>,
    pub settings: Vec<(String, String)>,
}

impl ConfigFile {
    pub fn read(path: &Path, command: &clap::Command) -> Result<Self, Error> {
        let mut file = Self { path: path.into(), flags: BTreeMap::new(), settings: Vec::new() };
        let text = std::fs::read_to_string(path).map_err(|error| file.mistake(error))?;
        file.load(&text, command).map_err(|why| file.mistake(why))?;
        Ok(file)
    }

    pub fn mistake(&self, why: impl Display) -> Error {
        Error::Usage(format!("configuration file {:?}: {why}", self.path))
    }

    fn load(&mut self, text: &str, command: &clap::Command) -> Result<(), String> {
        let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
        let keys: Vec<_> = flags.filter_map(|flag| flag.get_long()).filter(|key| *key != "config").collect();
        for (written, value) in text.parse::<Table>().map_err(|error| error.to_string())? {
            let key = written.replace('_', "-");
            if !keys.contains(&key.as_str()) {
                return Err(unknown_key(&written, &value, &keys));
            }
            if key == "set" {
                self.load_settings(&value)?;
            } else if self.flags.insert(key.replace('-', "_"), typed(&value)).is_some() {
                return Err(format!("{key} is given twice"));
            }
        }
        Ok(())
    }

    fn load_settings(&mut self, set: &Value) -> Result<(), String> {
        let table = set.as_table().ok_or("set must be a table: a line [set], then NAME = VALUE lines")?;
        self.settings = table.iter().flat_map(|(name, value)| flatten(name, value)).collect();
        for (at, (name, value)) in self.settings.iter().enumerate() {
            Settings::check(name, value).map_err(|error| format!("under [set]: {error}"))?;
            // TOML lets one name through twice if it is once quoted and once not.
            if self.settings[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("under [set]: {name} is given twice"));
            }
        }
        Ok(())
    }
}

/// TOML reads the unquoted `num.partitions = 4` as a table within a table.
fn flatten(name: &str, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Table(table) => {
            table.iter().flat_map(|(rest, value)| flatten(&format!("{name}.{rest}"), value)).collect()
        }
        value => vec![(name.into(), typed(value))],
    }
}

/// The value as one would type it on the command line.
fn typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(typed).collect::<Vec<_>>().join(","),
        Value::Table(table) => {
            table.iter().map(|(key, value)| format!("{key}={}", typed(value))).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}

fn unknown_key(key: &str, value: &Value, keys: &[&str]) -> String {
    let setting = flatten(key, value).into_iter().map(|(name, _)| name).find(|name| name.contains('.'));
    match (nearest(key, keys.iter().copied()), setting) {
        (Some(near), _) => format!("unknown key {}; did you mean {near}?", excerpt(key)),
        (None, Some(setting)) => format!("unknown key {}; broker settings go under [set]", excerpt(&setting)),
        (None, None) => format!("unknown key {}; the keys are {}", excerpt(key), keys.join(", ")),
    }
}
