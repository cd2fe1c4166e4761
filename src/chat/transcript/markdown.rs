//! The branch in view as Markdown.
//!
//! The user's words are verbatim. No message can run on into the next, and nothing that a model wrote can make a
//! viewer run a script or fetch an address.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::sections::{Section, sections};
use super::{facts, speaker, title};
use crate::chat::Conversation;
use crate::chat::markup::{is_line_break, math};
use crate::text::attachment::fenced;
use crate::text::{Role, printable};

/// Each round of escaping parses the whole text, so a text that needs more rounds than this becomes a code block.
const MAX_ROUNDS: usize = 8;

pub fn render(conversation: &Conversation) -> String {
    let mut blocks = vec![inert(&format!("# {}", title(conversation)))];
    for Section { message, reply } in sections(conversation) {
        let role = message.role;
        let text = &*message.content();
        blocks.push(format!("## {}", speaker(role)));
        blocks.push(if role == Role::Assistant { inert(text) } else { verbatim(text) });
        blocks.extend(reply.map(|reply| inert(&format!("*{}*", facts(reply)))));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

/// The text itself, inside a code block if it would otherwise hide words or swallow the next message.
fn verbatim(text: &str) -> String {
    if live_markup(text).is_empty() && unclosed_block(text).is_none() { text.to_owned() } else { fenced(text) }
}

/// A model's Markdown, with its HTML, images and script links turned into text, and its last code block closed.
fn inert(original: &str) -> String {
    let mut text = with_formulas_inert(&printable(original));
    let mut rounds = 0;
    // Escaping can uncover more markup, which the escaped part had hidden.
    while let offsets @ [_, ..] = &live_markup(&text)[..] {
        if rounds == MAX_ROUNDS {
            return fenced(&printable(original));
        }
        let mut escaped = String::new();
        let mut done = 0;
        for &at in offsets {
            escaped.extend([&text[done..at], if text[at..].starts_with('<') { "&lt;" } else { "&#91;" }]);
            done = at + 1;
        }
        text = escaped + &text[done..];
        rounds += 1;
    }
    if let Some(block) = unclosed_block(&text) {
        let fence: String = block.chars().take_while(|&c| matches!(c, '`' | '~') && block.starts_with(c)).collect();
        text = format!("{}\n{fence}", text.trim_end_matches('\n'));
    }
    text
}

/// A formula that a viewer could take for markup, such as `$<v>$`, becomes code, because escaping would change its TeX.
fn with_formulas_inert(text: &str) -> String {
    let offsets = live_markup(text);
    let mut result = String::new();
    let mut done = 0;
    for (range, _) in math::find(text, false).formulas {
        let next = offsets.get(offsets.partition_point(|&at| at < range.start));
        if next.is_some_and(|at| range.contains(at)) {
            result.extend([&text[done..range.start], "`", &text[range.clone()], "`"]);
            done = range.end;
        }
    }
    result + &text[done..]
}

/// The offsets, in order, of each `<` and `[` that opens live markup.
fn live_markup(text: &str) -> Vec<usize> {
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES);
    // A link's definition is hidden, and acts on every other message too.
    let definitions = parser.reference_definitions().iter();
    let mut offsets: Vec<usize> = definitions.filter_map(|(_, link)| opener(text, link.span.start)).collect();
    let mut is_in_cell = false;
    for (event, range) in parser.into_offset_iter() {
        match event {
            Event::Start(Tag::TableCell) => is_in_cell = true,
            Event::End(TagEnd::TableCell) => is_in_cell = false,
            Event::InlineHtml(html) if is_in_cell && is_line_break(&html) => {}
            Event::Html(_) | Event::InlineHtml(_) => {
                offsets.extend(text[range.clone()].match_indices('<').map(|(at, _)| range.start + at));
            }
            Event::Start(Tag::Image { .. }) => offsets.extend(opener(text, range.start)),
            Event::Start(Tag::Link { dest_url, .. }) if has_unsafe_scheme(&dest_url) => {
                offsets.extend(opener(text, range.start));
            }
            _ => {}
        }
    }
    offsets.sort_unstable();
    offsets.dedup();
    offsets
}

fn opener(text: &str, from: usize) -> Option<usize> {
    text[from..].find(['[', '<']).map(|at| from + at)
}

fn has_unsafe_scheme(address: &str) -> bool {
    let is_ordinary = |scheme: &str| ["http", "https", "mailto"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    address.split_once(':').is_some_and(|(scheme, _)| !is_ordinary(scheme))
}

/// The block at the end of the text, if a heading after it would become a part of it.
fn unclosed_block(text: &str) -> Option<&str> {
    let probe = format!("{text}\n\n# next");
    let mut ranges = Parser::new_ext(&probe, Options::ENABLE_TABLES).into_offset_iter().map(|(_, range)| range);
    let block = ranges.find(|range| range.start < text.len() && range.end == probe.len())?;
    Some(text[block.start..].trim_start())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::chat::conversation::tests::{conversation, token};
    use crate::chat::{Ending, Id, Reply};
    use crate::text::Message;

    #[test]
    fn a_transcript_reads_as_a_document() {
        let mut conversation = conversation(&["Why  *blue*?"]);
        conversation.system = "Be brief.".into();
        let reply = Reply::new("owner/model", "q8", "Be brief.", 7);
        conversation.add(1, Id(2), conversation.created, Message::new(Role::Assistant, ""), Some(reply));
        conversation.extend(Id(2), token(0, "Air", 0.7));
        conversation.extend(Id(2), token(0, ".", 1.5));
        conversation.set_finish(Id(2), Some(Ending::Interrupted));
        let expected = "# Why  *blue*?\n\n## System\n\nBe brief.\n\n## You\n\nWhy  *blue*?\n\n## Assistant\n\nAir.\n\n\
            *model q8 · seed 7 · temperature 0.7, top-p 0.9 · from token 1: temperature 1.5, top-p 0.9 · stopped*\n";
        assert_eq!(render(&conversation), expected);
    }

    #[test]
    fn markup_is_escaped_in_prose_and_left_alone_in_code() {
        assert_eq!(inert("<script>go()</script>"), "&lt;script>go()&lt;/script>");
        assert_eq!(inert("![a](http://b/c) [d](javascript:e)"), "!&#91;a](http://b/c) &#91;d](javascript:e)");
        for harmless in ["a < b and `<b>`", "```html\n<b>\n```", "[docs](https://example.org) list[0]"] {
            assert_eq!(inert(harmless), harmless);
        }
        assert_eq!(inert("````c\nint a"), "````c\nint a\n````");
        assert!(!inert("\x1b[2J").contains('\x1b'));
    }

    #[test]
    fn formulas_and_the_breaks_in_cells_keep_their_source() {
        for kept in [r"\(a\,b\) $x<y$ $$\frac{a_1}{b_1}$$", "|a|\n|-|\n|wash<br>dry|"] {
            assert_eq!(inert(kept), kept);
        }
        assert_eq!(inert(r"$<v>$ and \(n![x](y)\) <b>"), r"`$<v>$` and `\(n![x](y)\)` &lt;b>");
    }

    #[test]
    fn markup_in_endless_layers_becomes_a_code_block() {
        // Each link is live only once the one inside it is not.
        let nested = format!("{}a{}", "[".repeat(20), "](js:x)".repeat(20));
        assert_eq!(inert(&nested), format!("```\n{nested}\n```"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_mix_of_messages_yields_live_markup(
            texts in prop::collection::vec(
                "(```|~~~|`|\n|\n\n|    |> |- |<b>|<pre>|<!--|!|\\[r\\]|\\[r\\]: js:x|\\(js:x\\)|<js:x>|\\\\|\\$|a){0,8}", 4)
        ) {
            let transcript = render(&conversation(&texts.iter().map(String::as_str).collect::<Vec<_>>()));
            prop_assert!(transcript.contains(&texts[0]) && transcript.contains(&texts[2]));
            let mut speakers = 0;
            for (event, range) in Parser::new(&transcript).into_offset_iter() {
                match event {
                    Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. } | Tag::Link { .. }) => {
                        prop_assert!(false, "{event:?} in {transcript}");
                    }
                    Event::Start(Tag::Heading { .. }) if transcript[range].starts_with("## ") => speakers += 1,
                    _ => {}
                }
            }
            prop_assert_eq!(speakers, 4, "{}", transcript);
        }
    }
}
