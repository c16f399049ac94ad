//! Changes to configs that are in effect, as Kafka's IncrementalAlterConfigs has them.

use std::collections::HashSet;

use prost::{Enumeration, Message};

use super::definition::{ConfigError, Definition, ValueType, Values, look_up};

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Edit {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Read it with `operation()`.
    #[prost(enumeration = "Operation", tag = "2")]
    operation: i32,
    #[prost(string, tag = "3")]
    pub value: String,
}

/// By Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Operation {
    Set = 0,
    /// Back to the default.
    Delete = 1,
    /// Adds the items that a list lacks.
    Append = 2,
    Subtract = 3,
}

impl Edit {
    pub fn new(name: &str, operation: Operation, value: &str) -> Self {
        Self { name: name.into(), operation: operation.into(), value: value.into() }
    }
}

pub(super) fn apply(
    table: impl Iterator<Item = Definition> + Clone,
    before: &Values,
    edits: &[Edit],
    default: impl Fn(&'static str) -> String,
) -> Result<Values, ConfigError> {
    let (mut values, mut edited) = (before.clone(), HashSet::new());
    for edit in edits {
        let row = look_up(table.clone(), &edit.name)?;
        if !edited.insert(row.name) {
            return Err(ConfigError::Twice(row.name));
        }
        let old = values.remove(row.name);
        let new = match edit.operation() {
            Operation::Delete => continue,
            Operation::Set => row.check(&edit.value)?,
            _ if row.kind.value_type() != ValueType::List => return Err(ConfigError::NotAList(row.name)),
            operation => {
                let (old, given) = (old.unwrap_or_else(|| default(row.name)), row.check(&edit.value)?);
                let (had, named): (HashSet<_>, HashSet<_>) =
                    (old.split(',').collect(), given.split(',').collect());
                let appends = operation == Operation::Append;
                let kept = old.split(',').filter(|item| appends || !named.contains(item));
                let added = given.split(',').filter(|item| appends && !had.contains(item));
                let items: Vec<_> = kept.chain(added).filter(|item| !item.is_empty()).collect();
                row.check(&items.join(","))?
            }
        };
        values.insert(row.name, new);
    }
    Ok(values)
}
