use proptest::prelude::*;
use ratatui::style::Modifier;

use super::*;
use crate::chat::markup::highlight::Class;
use crate::text::Role;

fn options(theme: &Theme, width: usize, is_streaming: bool) -> RenderOptions<'_> {
    RenderOptions { width, theme, is_markdown: true, is_streaming, thinking_open: false }
}

pub fn reply(text: &str) -> Message {
    Message::parse(Role::Assistant, text)
}

/// Updates the body until all its colours have arrived.
fn finish(body: &mut Body, text: &str, options: &RenderOptions) {
    let text = &reply(text);
    body.update(text, options);
    while body.blocks.iter().flat_map(|layout| &layout.colors).any(|colors| colors.awaited > 0) {
        std::thread::yield_now();
        body.update(text, options);
    }
}

fn body(text: &str, options: &RenderOptions) -> Body {
    let mut body = Body::default();
    finish(&mut body, text, options);
    body
}

fn text_of(body: &Body) -> String {
    body.rows().iter().map(|row| row.to_string().trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

pub fn shown(text: &str, width: usize) -> String {
    text_of(&body(text, &options(&Theme::basic(), width, false)))
}

fn streaming(text: &str) -> String {
    streaming_at(text, 12)
}

pub fn streaming_at(text: &str, width: usize) -> String {
    text_of(&body(text, &options(&Theme::basic(), width, true)))
}

/// The text of the spans that have this emphasis.
fn emphasized(text: &str, emphasis: Modifier, is_streaming: bool) -> String {
    let body = body(text, &options(&Theme::basic(), 80, is_streaming));
    let spans = body.rows().iter().flat_map(|row| &row.spans);
    spans.filter(|span| span.style.add_modifier.contains(emphasis)).map(|span| &*span.content).collect()
}

#[test]
fn emphasis_needs_no_spaces_in_writing_that_has_none() {
    for (text, bold) in [
        ("**注意（重要）**この設定", "注意（重要）"),
        ("これは**「重要」**です", "「重要」"),
        ("他说：**“好。”**然后**走了**。", "“好。”走了"),
        ("**테스트(test)**는", "테스트(test)"),
        ("用**`ls`**命令", "ls"),
        ("**Note:**this", "Note:"),
    ] {
        assert_eq!(emphasized(text, Modifier::BOLD, false), bold);
        for (end, _) in text.char_indices() {
            assert!(!streaming_at(&text[..end], 80).contains('*'), "{}", &text[..end]);
        }
    }
    assert_eq!(emphasized("あ*（い）*う", Modifier::ITALIC, false), "（い）");
    assert_eq!(emphasized("これは**重", Modifier::BOLD, true), "重");
    assert_eq!(code_blocks(&reply("```\n漢**（$x$\n```"))[0].code, "漢**（$x$");
}

#[test]
fn marks_that_are_no_emphasis_stay() {
    for text in ["Takes ~ten~ days", "~5~10 kg", "f(**a) g(**b)", "__init__.py, a.__doc__ and __name__"] {
        assert_eq!(shown(text, 80), text);
    }
    assert_eq!(emphasized("~a~ ~~b~~ ~~（旧）~~新", Modifier::CROSSED_OUT, false), "b（旧）");
    assert_eq!(emphasized("__bold__", Modifier::BOLD, false), "bold");
}

#[test]
fn a_cell_breaks_its_line_where_the_model_says() {
    let table = "|a|\n|-|\n|wash<br>dry<BR />`<br>`|";
    assert_eq!(shown(table, 40), "╭──────╮\n│ a    │\n├──────┤\n│ wash │\n│ dry  │\n│ <br> │\n╰──────╯");
    assert!(!streaming("|a|\n|-|\n|wash<br").contains('<'));
    assert_eq!(shown("the <br> tag", 40), "the <br> tag");
}

#[test]
fn records_repeat_only_the_start_of_a_long_head() {
    let rows = |size: usize| {
        shown(&format!("|{}|b|\n|-|-|\n{}", "a".repeat(size), "|1|2|\n".repeat(size)), 12).lines().count()
    };
    assert!(rows(1000) < 5 * rows(250));
}

#[test]
fn a_frame_does_not_visit_the_blocks_that_have_their_colours() {
    let theme = Theme::basic();
    let mut text = "```c\nx\n```\ntext\n".repeat(200);
    let mut body = body(&text, &options(&theme, 20, true));
    text += "more";
    body.update(&reply(&text), &options(&theme, 20, true));
    assert_eq!(body.colored, body.blocks.len());
    assert_eq!((body.code_start(199), body.code_start(200)), (Some(199 * 4), None));
    assert_eq!(body.part_at(199 * 4), Some(Part::Code(199)));
}

#[test]
fn lists_and_quotes_hang_and_keep_the_models_numbers() {
    assert_eq!(shown("- one two three\n  - in\n- [x] a\n- [ ] b", 10), "• one two\n  three\n  ◦ in\n☑ a\n☐ b");
    assert_eq!(shown("1. a\n\n7. b\n7. c", 10), "1. a\n\n7. b\n7. c");
    assert_eq!(shown("> a\n>\n> > b\n\n---\n# T", 8), "▎ a\n▎\n▎ ▎ b\n\n────────\n\nT");
    assert_eq!(shown(&format!("{}deep", "> ".repeat(5000)), 12), "▎ ▎ ▎ deep");
}

#[test]
fn what_other_readers_hide_is_shown() {
    for text in ["<b>a</b> <!-- b -->", "<div>\nc\n</div>", "[1]: https://a.b\n[1]: c", "2*3*4 and x**2+y**2", "a\nb"] {
        assert_eq!(shown(text, 40), text);
    }
    assert_eq!(shown("[a](b \"c\") <http://d> ![e](f)", 40), "a (b c) http://d image: e (f)");
    assert!(shown("|a|\n|-|\n|b|c|", 40).contains("│ b | c │"));
    assert_eq!(shown("&#27;[2J", 40), "␛[2J");
}

#[test]
fn code_without_a_fence_keeps_its_indentation() {
    let shown = |text| shown(text, 20).replace('\u{a0}', " ");
    assert_eq!(shown("def f():\n    if x:\n\t\treturn"), "def f():\n    if x:\n        return");
    assert_eq!(shown("- one\n  two"), "• one\n  two");
}

#[test]
fn a_table_wraps_and_then_becomes_records() {
    let table = "| n | words |\n|--:|---|\n| 10 | one two three |";
    assert_eq!(
        shown(table, 17),
        "╭────┬──────────╮\n│  n │ words    │\n├────┼──────────┤\n│ 10 │ one two  │\n│    │ three    │\n╰────┴──────────╯"
    );
    assert_eq!(shown(table, 10), "──────────\nn: 10\nwords: one\ntwo three\n──────────");
}

#[test]
fn half_written_marks_look_as_they_will() {
    let cases = [
        ("a **bo", "a bo"),
        ("a **bo*", "a bo"),
        ("a **", "a"),
        ("***a* b", "a b"),
        ("a `", "a"),
        ("a `b*c", "a b*c"),
        ("a [b", "a b"),
        ("a [b]", "a b"),
        ("a [b](c_", "a b (c)"),
        ("a[0 * b_c", "a[0 * b_c"),
        ("a\n-", "a"),
        ("a\n- [", "a"),
        ("```\na\n``", "────────────\n a"),
        ("| a | b", "╭───┬───╮\n│ a │ b │\n╰───┴───╯"),
        ("| a |\n|:-", "╭───╮\n│ a │\n╰───╯"),
    ];
    for (text, expected) in cases {
        assert_eq!(streaming(text), expected, "{text:?}");
    }
    assert_eq!(shown("a **bo", 12), "a **bo");
    let bold = body("**bo", &options(&Theme::basic(), 12, true));
    assert!(bold.rows()[0].spans[0].style.add_modifier.contains(Modifier::BOLD));
}

#[test]
fn code_is_coloured_and_found_by_its_rows() {
    let theme = Theme::basic();
    let text = "<think>```\nx\n```</think>```\na\n```\n\n- ```rust\n  fn b[]:\n  ```";
    let body = body(text, &options(&theme, 40, false));
    let code = |language: &str, code: &str| CodeBlock { language: language.into(), code: code.into() };
    assert_eq!(code_blocks(&reply(text)), [code("", "a"), code("rust", "fn b[]:")]);
    let first = Some(Part::Code(0));
    let second = Some(Part::Code(1));
    let parts: Vec<_> = (0..10).map(|row| body.part_at(row)).collect();
    assert_eq!(parts, [Some(Part::Thinking), None, first, first, first, None, second, second, second, None]);
    assert!(body.rows()[7].spans.iter().any(|span| span.content == "fn" && span.style == theme.syntax(Class::Keyword)));
}

#[test]
fn a_token_leaves_the_earlier_rows_of_a_long_block_alone() {
    let theme = Theme::basic();
    for mut text in ["word ".repeat(500), format!("```c\n{}", "int a;\n".repeat(100)), "- item\n".repeat(100)] {
        let mut body = body(&text, &options(&theme, 20, true));
        body.rows[90] = "untouched".into();
        text += "more";
        finish(&mut body, &text, &options(&theme, 20, true));
        assert!(text_of(&body).contains("untouched") && text_of(&body).ends_with("more"));
    }
    let text = "one\n\ntwo\n\nthree";
    assert_eq!(body(text, &options(&theme, 20, true)).settled, (1, "one\n".len()));
}

const TOKEN: &str = "(\n|\n|\n\n|\r\n| |    |a|one two |漢|\u{301}|\\*|\\*\\*|_|~~|`|```|```c\n|/\\*|# |- |1\\. |> |---|=|\
                     \\||\\|a\\|b\\|\n\\|-\\|-\\|\n|\\[|\\]|\\]\\(|\\)|\\]: |\\[x\\] |<b>|<think>|</think>|\\\\|\t|\
                     \\$|\\$\\$|\\\\\\[|\\\\\\]|\\\\\\(|\\\\\\)|\\\\pi |<br>|。){1,3}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn streaming_gives_the_rows_of_the_whole(
        tokens in prop::collection::vec(TOKEN, 0..30),
        (width, is_markdown, thinking_open) in (1..30_usize, prop::bool::weighted(0.9), any::<bool>()),
    ) {
        let theme = Theme::basic();
        let mut streamed = Body::default();
        let mut text = String::new();
        let options = |is_streaming| RenderOptions { width, theme: &theme, is_markdown, is_streaming, thinking_open };
        for token in tokens {
            text += &token;
            streamed.update(&reply(&text), &options(true));
        }
        finish(&mut streamed, &text, &options(true));
        prop_assert_eq!(&streamed.rows, &body(&text, &options(true)).rows, "{:?}", text);
        finish(&mut streamed, &text, &options(false));
        prop_assert_eq!(streamed.rows, body(&text, &options(false)).rows, "{:?}", text);
    }

    #[test]
    fn every_word_shows_within_the_width(tokens in prop::collection::vec(TOKEN, 0..20), width in 12..40_usize) {
        let theme = Theme::basic();
        let text = tokens.join("W");
        let body = body(&text, &RenderOptions { thinking_open: true, ..options(&theme, width, false) });
        prop_assert!(text_of(&body).matches('W').count() >= text.matches('W').count(), "{:?}", text);
        prop_assert!(body.rows().iter().all(|row| row.width() <= width), "{:?}", text);
    }
}

#[test]
fn nesting_of_any_depth_keeps_its_words_within_the_width() {
    for (open, close) in [
        ("> ", ""),
        ("- ", ""),
        ("1. > ", ""),
        ("*a **b ", "** c*"),
        ("![", "](x)"),
        ("[", "]"),
        (r"\(", r"\)"),
        (r"$\text{", "}$"),
    ] {
        let text = format!("{}core{}", open.repeat(5000), close.repeat(5000));
        for is_streaming in [false, true] {
            let body = body(&text, &options(&Theme::basic(), 40, is_streaming));
            assert!(text_of(&body).replace('\n', "").contains("core"), "{open}");
            assert!(body.rows().iter().all(|row| row.width() <= 40), "{open}");
        }
    }
}
