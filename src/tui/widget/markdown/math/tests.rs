use proptest::prelude::*;

use crate::chat::markup::math::{MAX_BYTES, MAX_DEPTH, MAX_TABLE_SIDE};
use crate::tui::widget::markdown::tests::{shown, streaming_at};
use crate::tui::widget::markdown::words;

fn assert_shown(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(shown(text, 200), *expected, "{text}");
    }
}

/// The rows of a display formula, without their indentation.
fn displayed(tex: &str, width: usize) -> Vec<String> {
    shown(&format!("$${tex}$$"), width).lines().map(|row| row.get(2..).unwrap_or_default().into()).collect()
}

#[test]
fn every_kind_of_delimiter_is_read_before_markdown() {
    assert_shown(&[
        (r"\(a\,b\)", "a b"),
        (r"$\{x\}$", "{x}"),
        (r"\[ x_1 * y_1 \]", "  x₁ ∗ y₁"),
        (r"step 2 $ y = 1 $ takes $O(n log n)$", "step 2 y = 1 takes O(n log n)"),
        (r"面积是$\frac{P(A)}{P(B)}$，", "面积是P(A)/P(B)，"),
        (r"$ x^2 $ and $ y $", "x² and y"),
        (r"the $n$th, 5$\times$3, H$_2$O, **$a*b*c$**", "the nth, 5×3, H₂O, a ∗ b ∗ c"),
        ("$$\na\n=\nb\n- c\n$$", "  a = b − c"),
        ("$$\n\n    x\n\n$$\nnext", "  x\n\nnext"),
        ("\\begin{align}\na &= b \\\\\n\ncc &= d\n\\end{align}", "   a = b\n  cc = d"),
        (r"$\text{if $x_1$ holds}$", "if x₁ holds"),
        (
            r"Tea is $3, cake $12. Area: $\pi r^2$. $$\frac{a}{b}$$",
            "Tea is $3, cake $12. Area: πr².\n\n   a\n  ───\n   b",
        ),
    ]);
}

#[test]
fn prices_shell_variables_and_code_stay_as_written() {
    for text in [
        "$5-$10, $5/$6, from $1,000 to $2,000",
        "5$ or 10$, 5$, 10$ and 5 $ + 6 $",
        "US$5 and A$7, $5 (or 5$)",
        "$ 5 + $ 6",
        "5 $ x 3 = 15 $, 5 $ per kg = 10 $",
        "$HOME/$USER $PATH:$HOME ${a}${b} $(CC)$(FLAGS) $a$b $_POST,$_GET",
        "echo $? and $! then kill $$ or $$",
        "$ ls\n$ pwd",
        "=$A$1+$B$2",
        "rated $$ - $$$",
        "茶は$3、菓子は$12",
        "Price ($) and cost ($)",
    ] {
        assert_eq!(shown(text, 200), text);
    }
    assert_shown(&[
        (r"`$x^2$` `\(a\)` \$a\$ \[1\] <http://a.b/$x$>", r"$x^2$ \(a\) $a$ [1] http://a.b/$x$"),
        ("[a](http://b/$x$)", "a (http://b/$x$)"),
    ]);
    assert!(shown("```\n$$\n\\alpha\n$$\n```\n\n    $x$", 20).contains(" $$\n \\alpha\n $$\n"));
    assert!(shown("| a | b |\n|-|-|\n| $ | $ |", 40).contains("│ $ │ $ │"));
}

#[test]
fn a_formula_on_one_line_keeps_its_meaning() {
    for (tex, expected) in [
        (r"\alpha\leq\Omega\to\infty", "α ≤ Ω → ∞"),
        (r"-x=-(y-1)+|-3|", "−x = −(y − 1) + |−3|"),
        (r"x_i^2+e^{i\pi}+x_b y+90^\circ", "xᵢ² + e^(iπ) + x_b y + 90°"),
        (r"{x^2}^3", "(x²)³"),
        (r"\frac{a+b}{2c}", "(a + b)/(2c)"),
        (r"\frac12x+1/\frac{a}{b}", "(1/2)x + 1/(a/b)"),
        (r"\frac{\frac{a}{b}}{c}+2\frac{1}{2}+{a\over b}", "(a/b)/c + 2 1/2 + a/b"),
        (r"\frac{\partial^2 f}{\partial x^2}", "∂²f/∂x²"),
        (r"\sqrt{2}x+\sqrt{x+1}+2\sqrt[3]{y}+2\sqrt[n]{y}", "√2 x + √(x + 1) + 2∛y + 2 ⁿ√y"),
        (r"\sum_{i=1}^n\int_0^1 f'(x)\,dx", "∑ᵢ₌₁ⁿ ∫₀¹ f′(x) dx"),
        (r"\lim_{x\to0}\frac{\sin x}{x}", "lim_(x→0) (sin x)/x"),
        (r"\mathbb{RNE}\mathcal{LA}\mathbf{x1\beta}\mathfrak{g}\mathrm{kg}", "ℝℕ𝔼ℒ𝒜𝐱𝟏𝛃𝔤kg"),
        (r"\hat y\vec v\overline{ab}\not\in S", "y\u{302}v\u{20d7}a\u{305}b\u{305} ∉ S"),
        (r"\left(a\rightarrow b\right]\bigl\{c\bigr\}", "(a → b]{c}"),
        (r"\begin{pmatrix}1&2\\3&4\end{pmatrix}", "(1, 2; 3, 4)"),
        (r"\boxed{1{,}000}\text{ is 50\% \& more}", "[1,000] is 50% & more"),
        (r"rate = 5% + total cost", "rate = 5% + total cost"),
        (r"a\equiv\binom{n}{k}\pmod p", "a ≡ (n choose k) (mod p)"),
    ] {
        assert_eq!(shown(&format!(r"\({tex}\)"), 200), expected, "{tex}");
    }
}

#[test]
#[rustfmt::skip]
fn a_display_formula_is_stacked() {
    assert_eq!(displayed(r"x=\frac{-b\pm\sqrt{b^2-4ac}}{2a}", 80), [
        "           ________",
        "     −b ± √b² − 4ac",
        "x = ────────────────",
        "           2a",
    ]);
    assert_eq!(displayed(r"\sum_{n=1}^\infty\left(\frac1n\right)^2\int_0^\pi e^{-x^2}", 80), [
        " ∞  ⎛ 1 ⎞² ⌠π  −x²",
        " ∑  ⎜───⎟  ⎮  e",
        "n=1 ⎝ n ⎠  ⌡0",
    ]);
    assert_eq!(displayed(r"f=\begin{cases}1&\text{if }x>0\\-1&\text{else}\end{cases}", 80), [
        "    ⎧ 1   if x > 0",
        "f = ⎨",
        "    ⎩ −1  else",
    ]);
    assert_eq!(displayed(r"\left[\begin{array}{r|l}1&2\\\hline30&40\end{array}\right]", 80), [
        "⎡  1 │ 2  ⎤",
        "⎢ ───┼─── ⎥",
        "⎣ 30 │ 40 ⎦",
    ]);
    assert_eq!(displayed(r"\boxed{\underbrace{a+b}_{c}}", 80), [
        "┌───────┐",
        "│ a + b │",
        "│ ╰─┬─╯ │",
        "│   c   │",
        "└───────┘",
    ]);
}

#[test]
fn formulas_stand_in_lists_quotes_headings_and_cells() {
    assert_shown(&[
        ("1. Let\n   \\[\n   \\frac{a}{b}\n   \\]\n2. $x^2$", "1. Let\n\n      a\n     ───\n      b\n\n2. x²"),
        ("> $$\n> a\n> > b\n> $$", "▎   a > b"),
        (r"# On $$\frac{a}{b}$$", "On a/b"),
    ]);
    assert!(shown("|a|b|\n|-|-|\n|$|x|$|$P(A|B)$|", 40).contains("│ |x| │ P(A|B) │"));
}

#[test]
fn what_cannot_be_drawn_keeps_every_character() {
    let deep = format!(r"\({}x\,{}\)", "{".repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
    let long = format!(r"\({}\)", r"a\,".repeat(MAX_BYTES / 3 + 1));
    let wide = format!(r"\(\begin{{matrix}}{}\end{{matrix}}\)", "a&".repeat(MAX_TABLE_SIDE));
    let brackets = format!(r"\({}\)", "(".repeat(4000));
    let roots = format!(r"\({}x\)", r"\sqrt".repeat(1500));
    let short = [r"$\unknown{a_1}\,*b*$", r"\[\frac{a\,}\]", r"\(x^a^b\)", r"$$\left(a\;b$$", r"cut \(a\,b_1 * \{c"];
    for text in short.into_iter().chain([&deep, &long, &wide, &brackets, &roots].map(String::as_str)) {
        assert_eq!(shown(text, 80).replace('\n', ""), text);
    }
    assert!(shown("$$a\\,b\n```\ncode\n```", 12).starts_with("$$a\\,b\n────────────\n code"));
    assert_eq!(shown(&deep.replacen('{', "", 1).replacen('}', "", 1), 80), "x");
}

#[test]
fn a_wide_formula_breaks_at_its_signs_and_else_goes_on_one_line() {
    assert_eq!(
        displayed("aaaa + bbbb = cccc + dddd + eeee + ffff", 22),
        ["aaaa + bbbb", "  = cccc + dddd", "  + eeee + ffff"]
    );
    assert_eq!(displayed(r"\frac{aaaa + bbbb + cccc + dddd}{2}", 22), ["(aaaa + bbbb + cccc", "+ dddd)/2"]);
}

#[test]
fn a_growing_formula_never_shows_its_markup() {
    let reply = "So $\\alpha_1 * \\frac{a}{b}$ and \\(x^{2}\\):\n\\[\n\\left(\\sqrt[3]{x}\\right) = \\text{a b}\n\\]\n\n\
        $$\\begin{aligned}\na &= \\mathbb{R} \\\\[2pt]\n&= \\begin{array}{c|c}1&\\operatorname{f}\\end{array}\n\\end{aligned}$$ end";
    for (end, _) in reply.char_indices() {
        let rows = streaming_at(&reply[..end], 60);
        assert!(!rows.contains(['\\', '$', '{', '}', '^', '&', '*', '[']), "{:?} shows as\n{rows}", &reply[..end]);
    }
    for (text, expected) in [("a $x + y", "a x + y"), ("a $5 or", "a $5 or"), ("a $HOME", "a $HOME"), (r"\(a\fr", "a")]
    {
        assert_eq!(streaming_at(text, 60), expected);
    }
}

#[test]
fn a_search_sees_what_is_drawn() {
    let words = words(&super::super::tests::reply(r"Area $\pi r^2$ $$\frac{\text{mass}}{V}$$"), false);
    assert!(words.contains("Area πr²") && words.contains("mass") && !words.contains("frac"), "{words}");
}

/// Well-formed TeX in which every `7` is drawn.
fn formula() -> impl Strategy<Value = String> {
    "7|7 x|\\\\pi 7|漢7".prop_recursive(4, 40, 2, |inner| {
        let shapes = prop::sample::select(vec![
            "A+B",
            "A=B",
            "{A}^{B}",
            "{A}_{B}",
            r"\frac{A}{B}",
            r"\binom{A}{B}",
            r"\sqrt[{A}]{B}",
            r"\sum_{A}B",
            r"\int^{A}B",
            r"\left\{A\middle|B\right.",
            r"(A)\big|_{B}",
            r"\boxed{A}\hat{B}",
            r"\cancel{A}\overline{B}",
            r"\underbrace{A}_{B}",
            r"\begin{cases}A&7\\B\end{cases}",
            r"\begin{aligned}A&=7\\&B\end{aligned}",
            r"\begin{array}{|c|}\hline A\\B\\\hline\end{array}",
            r"\overset{A}{B}",
        ]);
        (shapes, inner.clone(), inner).prop_map(|(shape, a, b)| shape.replace('A', &a).replace('B', &b))
    })
}

const SEVENS: [char; 4] = ['7', '⁷', '₇', '𝟕'];
const SCRAP: &str = "(7|x|\\{|\\}|\\^|_|&|\\\\\\\\ |\\(|\\)|\\[|\\]|'| |%|\u{301}|\\\\(frac|sqrt|left|right|text|big|not|hline|over|bf|hat|sum|\
                     substack|,|begin\\{cases\\}|end\\{cases\\}|def|char|let|kern|sideset|relax|surd) ){0,12}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_formula_is_drawn_whole_within_any_width(tex in formula(), width in 4..100_usize, is_display in any::<bool>()) {
        let rows = shown(&if is_display { format!(r"\[ {tex} \]") } else { format!(r"\({tex}\)") }, width);
        prop_assert!(!rows.contains('\\'), "{}", rows);
        prop_assert_eq!(rows.matches(SEVENS).count(), tex.matches('7').count(), "{}", rows);
        prop_assert!(rows.lines().all(|row| crate::tui::widget::wrap::width(row) <= width), "{}", rows);
    }

    #[test]
    fn scraps_of_tex_lose_nothing(tex in SCRAP, width in 4..60_usize) {
        let text = format!(r"\[ {tex} \]");
        prop_assert_eq!(shown(&text, width).matches(SEVENS).count(), tex.matches('7').count(), "{}", text);
        for (end, _) in text.char_indices() {
            let rows = streaming_at(&text[..end], width);
            prop_assert_eq!(rows.matches(SEVENS).count(), text[..end].matches('7').count(), "{}", &text[..end]);
        }
    }
}
