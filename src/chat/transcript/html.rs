//! The branch in view as one page that needs nothing else, runs nothing and fetches nothing.

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Tag, TagEnd};

use super::sections::{Section, sections};
use super::{facts, mathml, speaker, title};
use crate::chat::Conversation;
use crate::chat::markup::highlight::Highlighter;
use crate::chat::markup::{Markup, Piece};
use crate::text::{Message, Role, printable};

const STYLE: &str = include_str!("../../../assets/transcript.css");

pub fn render(conversation: &Conversation) -> String {
    let title = escape(&title(conversation));
    let date = conversation.created.strftime("%-d %B %Y, %H:%M UTC");
    let mut messages = String::new();
    for Section { message, reply } in sections(conversation) {
        let footer = reply.map(|reply| format!("<footer>{}</footer>\n", escape(&facts(reply))));
        messages += &article(&message, &footer.unwrap_or_default());
    }
    format!(
        r#"<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
<header><h1 dir="auto">{title}</h1><p><b>llamatty</b> · {date}</p></header>
<main>
{messages}</main>
</body>
</html>
"#
    )
}

fn article(message: &Message, footer: &str) -> String {
    let body = if message.role == Role::Assistant {
        let reasoning = message.reasoning().map(|reasoning| reasoning.text).filter(|text| !text.trim().is_empty());
        let details =
            reasoning.map(|text| format!("<details><summary>Thinking</summary>{}</details>\n", plain(text.trim())));
        format!("{}<div dir=\"auto\">\n{}</div>", details.unwrap_or_default(), markdown(&message.text()))
    } else {
        plain(&message.content())
    };
    let name = speaker(message.role);
    format!("<article class=\"{}\">\n<header>{name}</header>\n{body}\n{footer}</article>\n", name.to_lowercase())
}

fn plain(text: &str) -> String {
    format!("<div class=\"plain\" dir=\"auto\">{}</div>", escape(text))
}

pub(super) fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn markdown(text: &str) -> String {
    let markup = Markup::new(text);
    let mut highlighter = None;
    let mut link_ends = Vec::new();
    let events = markup.pieces().into_iter().map(|(piece, _)| {
        let event = match piece {
            Piece::Markdown(event) => event,
            Piece::Math { formula, is_display } => Event::InlineHtml(mathml::render(formula, is_display).into()),
        };
        let html = match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let info = if let CodeBlockKind::Fenced(info) = &kind { &**info } else { "" };
                highlighter = Some(Highlighter::new(info));
                let caption =
                    if info.is_empty() { "".into() } else { format!("<figcaption>{}</figcaption>", escape(info)) };
                format!("<figure>{caption}<pre><code>")
            }
            Event::End(TagEnd::CodeBlock) => {
                highlighter = None;
                "</code></pre></figure>\n".into()
            }
            Event::Text(text) => highlighter.as_mut().map_or_else(|| escape(&text), |h| highlighted(&text, h)),
            Event::Start(Tag::Link { link_type: LinkType::Email, dest_url, .. }) => {
                link(&format!("mailto:{dest_url}"), "", &mut link_ends)
            }
            Event::Start(Tag::Link { dest_url, title, .. }) => link(&dest_url, &title, &mut link_ends),
            Event::Start(Tag::Image { dest_url, title, .. }) => {
                format!("<small>image: </small>{}", link(&dest_url, &title, &mut link_ends))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => link_ends.pop().unwrap_or_default(),
            event => return event,
        };
        Event::InlineHtml(html.into())
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    printable(&html).into()
}

/// Returns what opens a link, and leaves what closes it in `ends`. Only web and mail addresses are clickable.
fn link(address: &str, title: &str, ends: &mut Vec<String>) -> String {
    let is_live = ["http://", "https://", "mailto:"].iter().any(|start| address.to_lowercase().starts_with(start));
    let address = escape(address);
    let title = escape(title);
    if is_live {
        ends.push("</a>".into());
        format!("<a href=\"{address}\" title=\"{}\">", format!("{address} {title}").trim())
    } else {
        ends.push(format!(" <small>({})</small>", format!("{address} {title}").trim()));
        String::new()
    }
}

fn highlighted(mut code: &str, highlighter: &mut Highlighter) -> String {
    let pieces = highlighter.read(code).into_iter().map(|(length, class)| {
        let piece;
        (piece, code) = code.split_at(length);
        match class {
            Some(class) => format!("<span class=\"{}\">{}</span>", format!("{class:?}").to_lowercase(), escape(piece)),
            None => escape(piece),
        }
    });
    pieces.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::chat::conversation::tests::conversation;

    #[test]
    fn a_reply_is_a_document_and_a_users_message_is_not() {
        let page = render(&conversation(&["*a* <b>", "<think>hm</think>*b* [c](https://d.e)\n```c\nreturn a<b;\n```"]));
        for expected in [
            ">*a* &lt;b&gt;</div>",
            "<details><summary>Thinking</summary><div class=\"plain\" dir=\"auto\">hm</div></details>",
            "<em>b</em> <a href=\"https://d.e\"",
            "<figcaption>c</figcaption><pre><code><span class=\"keyword\">return</span> a&lt;b;",
        ] {
            assert!(page.contains(expected), "no {expected} in {page}");
        }
        assert_eq!(markdown("[a](javascript:b)"), "<p>a <small>(javascript:b)</small></p>\n");
    }

    #[test]
    fn mathematics_becomes_mathml() {
        let html = markdown(r"$3 and \(x_1<2\) $$\frac{a}{\sqrt b}$$ $\unknown{<b>}$");
        for expected in [
            "<p>$3 and <math><semantics><mrow><msub><mi>x</mi><mn>1</mn></msub><mo>&lt;</mo><mn>2</mn></mrow>",
            "<annotation encoding=\"application/x-tex\">x_1&lt;2</annotation>",
            "<math display=\"block\"><semantics><mfrac><mi>a</mi><msqrt><mi>b</mi></msqrt></mfrac>",
            r#"<code class="tex">$\unknown{&lt;b&gt;}$</code>"#,
        ] {
            assert!(html.contains(expected), "no {expected} in {html}");
        }
    }

    #[test]
    fn emphasis_and_breaks_are_as_on_the_screen() {
        assert_eq!(markdown("**注意（重要）**この ~ten~"), "<p><strong>注意（重要）</strong>この ~ten~</p>\n");
        assert!(markdown("|a|\n|-|\n|wash<br>dry|").contains("<td>wash<br />\ndry</td>"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_formula_yields_live_markup(
            parts in prop::collection::vec(
                (r"\\(text|operatorname|mathop|mathrel|tag|color|left|big|not|href|begin)|\^|", r#"(<script>|<|>|"|'|\\&|x){1,4}"#), 1..4)
        ) {
            let tex: String = parts.iter().map(|(command, text)| format!("{command}{{{text}}}")).collect();
            let html = markdown(&format!(r"\[ {tex} \]"));
            for tag in html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap().trim_start_matches('/')) {
                let is_ours = ["m", "semantics", "annotation", "code"].iter().any(|start| tag.starts_with(start));
                prop_assert!((is_ours || tag == "p") && !tag.contains(['\'', '&']), "{}", html);
            }
        }

        #[test]
        fn no_message_yields_live_markup(
            text in "(```|`|\n|\n\n| |<script>|<img src=x>|</div>|<think>|!|\\[a\\]|\\[a\\]: js:x|\\(js:x\\)|<js:x>|\
                     \\(http://a\"onload=b\\)|&lt;img&gt;|\\||\\\\){0,12}"
        ) {
            let page = render(&conversation(&[&text, &text]));
            for tag in page.split_once("<body>").unwrap().1.split('<').map(|rest| rest.split('>').next().unwrap()) {
                let is_odd_link = tag.starts_with("a ") && !(tag.starts_with("a href=\"http://") && tag.matches('"').count() == 4);
                prop_assert!(!tag.starts_with("script") && !tag.starts_with("img") && !is_odd_link, "{}", tag);
            }
            prop_assert_eq!(page.matches("<div").count(), page.matches("</div>").count());
        }
    }
}
