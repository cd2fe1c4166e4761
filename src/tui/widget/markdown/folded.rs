//! A message as plain text, in which each long file is reduced to its name and size.

use std::borrow::Cow;

use crate::files::si;
use crate::text::{Attachment, Message, Part};

/// A file within both of these is shown whole.
const SHORT_LINES: usize = 5;
const SHORT_BYTES: usize = 400;

pub fn folded(message: &Message) -> Cow<'_, str> {
    message.spelled(|part| match part {
        Part::File(file) => Some(folded_file(file).into()),
        part => part.inline_text().map(Cow::from),
    })
}

fn folded_file(Attachment { name, text, .. }: &Attachment) -> String {
    let size = si(text.len() as u64);
    match text.lines().count() {
        ..=SHORT_LINES if text.len() <= SHORT_BYTES => format!("≡ {name}\n{text}"),
        ..=1 => format!("≡ {name} · {size}"),
        lines => format!("≡ {name} · {lines} lines · {size}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_file_is_folded() {
        let files = [Attachment::new("short", "one\ntwo"), Attachment::new("long", &"123456789\n".repeat(10))];
        assert_eq!(folded(&Message::from_user(files, "See")), "≡ short\none\ntwo\n\n≡ long · 10 lines · 99 B\n\nSee");
    }
}
