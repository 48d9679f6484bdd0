//! What a command has to say, in two forms: a JSON object for scripts and a summary for people.

use serde_json::{Map, Value};
use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Report {
    keys: Map<String, Value>,
    summary: String,
}

impl Report {
    /// Adds a key to the JSON object.
    pub fn key(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        self.keys.insert(name.into(), value.into());
        self
    }

    /// Adds a labelled line to the summary.
    pub fn line(&mut self, label: &str, text: impl Display) -> &mut Self {
        self.bare_line(format_args!("{label:<10} {text}"))
    }

    /// Adds a line with no label, for a shell to pick up.
    pub fn bare_line(&mut self, text: impl Display) -> &mut Self {
        writeln!(self.summary, "{text}").expect("a string takes any text");
        self
    }

    pub fn json(&self) -> String {
        format!("{}\n", Value::Object(self.keys.clone()))
    }

    pub fn summary(&self) -> &str {
        &self.summary
    }
}
