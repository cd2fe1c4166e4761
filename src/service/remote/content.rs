//! The reasoning and answer text of one streamed chunk, in the various shapes that servers use.

use serde_json::Value;

use super::fault::Fault;

/// We ask for none of these, and could not show them.
const OTHER_OUTPUTS: [&str; 4] = ["tool_calls", "function_call", "audio", "images"];

#[derive(Default)]
pub struct Content {
    pub reasoning: String,
    pub answer: String,
}

#[derive(Clone, Copy)]
enum Kind {
    Reasoning,
    Answer,
}

impl Content {
    pub fn of(delta: &Value) -> Result<Self, Fault> {
        if let Some(name) = OTHER_OUTPUTS.into_iter().find(|name| !is_empty(&delta[name])) {
            return Err(Fault::UnknownPart(name.into()));
        }
        let mut content = Self::default();
        // A server that fills both fields gives the same text in each.
        let field = if is_empty(&delta["reasoning_content"]) { "reasoning" } else { "reasoning_content" };
        content.add(&delta[field], Kind::Reasoning)?;
        content.add(&delta["content"], Kind::Answer)?;
        content.add(&delta["refusal"], Kind::Answer)?;
        Ok(content)
    }

    /// `part` is a string, a typed part, or a list of either.
    fn add(&mut self, part: &Value, kind: Kind) -> Result<(), Fault> {
        match (part, kind) {
            (Value::Null, _) => {}
            (Value::String(text), Kind::Reasoning) => self.reasoning += text,
            (Value::String(text), Kind::Answer) => self.answer += text,
            (Value::Array(parts), _) => parts.iter().try_for_each(|part| self.add(part, kind))?,
            _ => self.add_typed(part, kind)?,
        }
        Ok(())
    }

    fn add_typed(&mut self, part: &Value, kind: Kind) -> Result<(), Fault> {
        let name = part["type"].as_str().unwrap_or("one without a type");
        let (kind, fields): (_, &[&str]) = match name {
            "text" | "output_text" | "summary_text" => (kind, &["text"]),
            "refusal" => (kind, &["refusal"]),
            "thinking" | "reasoning" => (Kind::Reasoning, &["thinking", "reasoning", "summary", "text"]),
            _ => (kind, &[]),
        };
        let words = fields.iter().find_map(|field| part.get(field));
        self.add(words.ok_or_else(|| Fault::UnknownPart(name.into()))?, kind)
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}
