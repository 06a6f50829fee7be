//! Edits an agent's JSON or TOML config, preserving comments and layout.

use anyhow::{Result, anyhow, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::files::{TextFile, display_path};

pub(crate) enum Config {
    Json(CstRootNode),
    Toml(DocumentMut),
}

impl Config {
    pub(crate) fn parse(file: &TextFile) -> Result<Self> {
        Self::parse_text(file, &file.text)
    }

    /// Parses `text` as the contents of `file`. Errors give the line number but not the line, which may hold a key.
    pub(crate) fn parse_text(file: &TextFile, text: &str) -> Result<Self> {
        let syntax_error = |format: &str, offset: usize| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
            anyhow!(
                "{} is not valid {format} at line {line}. Correct it and try again",
                display_path(&file.path)
            )
        };
        if Self::is_toml(file) {
            let document = text.parse::<DocumentMut>();
            return Ok(Self::Toml(
                document.map_err(|error| syntax_error("TOML", error.span().unwrap_or(0..0).start))?,
            ));
        }
        let options = ParseOptions {
            allow_missing_commas: false,
            allow_loose_object_property_names: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let root =
            CstRootNode::parse(text, &options).map_err(|error| syntax_error("JSON", error.range().start))?;
        ensure!(
            root.value().is_none() || root.object_value().is_some(),
            "{} is not an agent's config: it does not hold a JSON object",
            display_path(&file.path)
        );
        Ok(Self::Json(root))
    }

    pub(crate) fn is_toml(file: &TextFile) -> bool {
        file.path.extension().is_some_and(|extension| extension == "toml")
            || file.text.lines().any(|line| line.trim_start().starts_with("[mcp_servers"))
    }

    pub(crate) fn to_value(&self) -> Value {
        let value = match self {
            Self::Json(root) => root.to_serde_value(),
            Self::Toml(document) => toml_edit::de::from_document(document.clone()).ok(),
        };
        value.unwrap_or_else(|| json!({}))
    }

    pub(crate) fn to_text(&self) -> String {
        match self {
            Self::Json(root) => root.to_string(),
            Self::Toml(document) => document.to_string(),
        }
    }

    /// Creates missing parent tables.
    pub(crate) fn set(&mut self, path: &[&str], value: &Value) -> Result<()> {
        let (name, parents) = split_path(path)?;
        match self {
            Self::Json(root) => {
                let parent = get_json_parent(root, path)?;
                match parent.get(name) {
                    Some(property) => property.set_value(to_json(value)),
                    None => drop(parent.append(name, to_json(value))),
                }
            }
            Self::Toml(document) => {
                let (parent, mut new) = (get_toml_table(document, parents)?, to_toml(value));
                match parent.get_mut(name).and_then(Item::as_value_mut) {
                    Some(old) => {
                        *new.decor_mut() = old.decor().clone();
                        *old = new;
                    }
                    None => drop(parent.insert(name, Item::Value(new))),
                }
            }
        }
        Ok(())
    }

    /// Also removes parent tables that become empty.
    pub(crate) fn remove(&mut self, path: &[&str]) -> Result<()> {
        let (name, parents) = split_path(path)?;
        let is_empty = match self {
            Self::Json(root) => {
                let parent = get_json_parent(root, path)?;
                parent.get(name).into_iter().for_each(|property| property.remove());
                parent.properties().is_empty() && !parent.children().iter().any(|child| child.is_comment())
            }
            Self::Toml(document) => {
                let parent = get_toml_table(document, parents)?;
                parent.remove(name);
                parent.is_empty()
            }
        };
        if is_empty && !parents.is_empty() { self.remove(parents) } else { Ok(()) }
    }

    /// Replaces `range` of an existing array, preserving its other items and comments.
    pub(crate) fn splice(
        &mut self,
        path: &[&str],
        range: std::ops::Range<usize>,
        new: &[String],
    ) -> Result<()> {
        let (name, parents) = split_path(path)?;
        let not_array_error = || anyhow!("`{}` is not a list. Correct it and try again", path.join("."));
        match self {
            Self::Json(root) => {
                let array = get_json_parent(root, path)?.array_value(name).ok_or_else(not_array_error)?;
                array.elements().drain(range.clone()).for_each(|item| item.remove());
                (range.start..).zip(new).for_each(|(index, item)| drop(array.insert(index, item.into())));
            }
            Self::Toml(document) => {
                let array = get_toml_table(document, parents)?.get_mut(name).and_then(Item::as_array_mut);
                let array = array.ok_or_else(not_array_error)?;
                range.clone().rev().for_each(|index| drop(array.remove(index)));
                (range.start..).zip(new).for_each(|(index, item)| array.insert(index, item));
                // A single-line array has no comments, so reformatting is lossless.
                if !array.to_string().trim().contains('\n') {
                    array.fmt();
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn get_at_path<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, name| &value[name])
}

pub(crate) fn to_strings(list: &Value) -> Vec<String> {
    let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
    list.as_array().into_iter().flatten().map(text).collect()
}

fn split_path<'a>(path: &'a [&'a str]) -> Result<(&'a str, &'a [&'a str])> {
    path.split_last()
        .map(|(name, parents)| (*name, parents))
        .ok_or_else(|| anyhow!("the setting's path is empty"))
}

fn not_table_error(name: &str) -> anyhow::Error {
    anyhow!("`{name}` is not a table. Correct it and try again")
}

/// Returns the object that contains the last segment of `path`, creating missing parents.
fn get_json_parent(root: &CstRootNode, path: &[&str]) -> Result<CstObject> {
    // With duplicate keys, an agent reads the last but an edit would change the first.
    let reject_duplicate_key = |object: CstObject, name: &str| {
        let names = object.properties().into_iter().filter_map(|field| field.name()?.decoded_value().ok());
        ensure!(
            names.filter(|other| other == name).count() <= 1,
            "`{name}` is defined twice. Merge the two and try again"
        );
        Ok(object)
    };
    let (name, parents) = split_path(path)?;
    let parent = parents.iter().try_fold(root.object_value_or_set(), |object, name| {
        reject_duplicate_key(object, name)?.object_value_or_create(name).ok_or_else(|| not_table_error(name))
    });
    reject_duplicate_key(parent?, name)
}

fn get_toml_table<'a>(document: &'a mut DocumentMut, path: &[&str]) -> Result<&'a mut dyn TableLike> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for name in path {
        if !table.contains_key(name) {
            let mut new = Table::new();
            new.set_implicit(true);
            table.insert(name, Item::Table(new));
        }
        table = table.get_mut(name).and_then(Item::as_table_like_mut).ok_or_else(|| not_table_error(name))?;
    }
    Ok(table)
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, value)| (name.clone(), to_json(value))).collect())
        }
    }
}

/// Supports only the types that setup writes: booleans, strings and string arrays.
fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Array(_) => to_strings(value).into_iter().collect(),
        _ => value.as_str().unwrap_or_default().into(),
    }
}
