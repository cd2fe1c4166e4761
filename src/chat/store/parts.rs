//! A message's parts in the store.
//!
//! The text of all parts but files lies end to end in the message's `content`, and rows of `parts` say where each
//! begins. So a reply that grows needs a new row only when it begins a new part. A message without rows is plain text.

use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};

use super::read::malformed;
use super::{Json, blobs, run};
use crate::text::{Attachment, Message, Part, Role};

/// The `part` column.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Kind {
    Text,
    Reasoning,
    Delimiter,
    File { name: String },
}

/// What goes in the message's `content`.
pub(super) fn inline_text(message: &Message) -> String {
    message.parts.iter().filter_map(Part::inline_text).collect()
}

/// Adds the rows that the message with this `key` lacks.
pub(super) fn write(db: &Connection, serial: i64, key: i64, message: &Message) -> Result<()> {
    if let [] | [Part::Text { .. }] = message.parts[..] {
        return Ok(());
    }
    let mut start = 0;
    for (position, part) in (0_u32..).zip(&message.parts) {
        let (kind, digest) = match part {
            Part::Text { .. } => (Kind::Text, None),
            Part::Reasoning { .. } => (Kind::Reasoning, None),
            Part::Delimiter { .. } => (Kind::Delimiter, None),
            Part::File(file) => {
                blobs::write(db, serial, file.digest(), &file.text)?;
                (Kind::File { name: file.name.clone() }, Some(file.digest()))
            }
        };
        let sql = "INSERT OR IGNORE INTO parts (message, position, start, part, digest) VALUES (?, ?, ?, ?, ?)";
        run(db, sql, params![key, position, start as i64, Json(kind), digest])?;
        start += part.inline_text().map_or(0, str::len);
    }
    Ok(())
}

/// The message with this `key`, given its `content` or a prefix of it.
pub(super) fn read(db: &Connection, serial: i64, key: i64, role: Role, mut content: String) -> Result<Message> {
    let mut query = db.prepare_cached("SELECT * FROM parts WHERE message = ? ORDER BY position DESC")?;
    let mut rows = query.query([key])?;
    let mut last_first = Vec::new();
    while let Some(row) = rows.next()? {
        let start = (row.get::<_, u32>("start")? as usize).min(content.len());
        if !content.is_char_boundary(start) {
            return Err(malformed());
        }
        let text = content.split_off(start);
        last_first.push(match row.get::<_, Json<Kind>>("part")?.0 {
            Kind::Text => Part::Text { text },
            Kind::Reasoning => Part::Reasoning { text },
            Kind::Delimiter => Part::Delimiter { text },
            Kind::File { name } => {
                let digest: String = row.get("digest")?;
                Part::File(Attachment::new(&name, &blobs::read(db, serial, &digest)?))
            }
        });
    }
    let mut message = Message::new(role, content);
    for part in last_first.into_iter().rev() {
        message.push(part);
    }
    Ok(message)
}
