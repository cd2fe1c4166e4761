//! The side panel and the status line.

use super::*;
use crate::generate::TokenLogprob;

impl Chat {
    /// One token, drawn from these alternatives with their probabilities. An alternative's id is its rank.
    pub(super) fn draw_from(&mut self, text: &str, rank: u32, logprobs: &[(&str, f32)]) -> &mut Self {
        self.elapsed += Duration::from_millis(20);
        let alternative =
            |(&(text, chance), id): (&(&str, f32), u32)| TokenLogprob { id, text: text.into(), logprob: chance.ln() };
        let logprobs = TopLogprobs { top: logprobs.iter().zip(0..).map(alternative).collect(), rest: Vec::new() };
        let token = self.parsed(Token::new(rank, text.into(), self.state.sampling(), logprobs));
        self.report(Event::Token { token, elapsed: self.elapsed })
    }

    /// The rows of the screen that hold these texts.
    fn rows_of<const N: usize>(&mut self, texts: [&str; N]) -> [usize; N] {
        let screen = self.screen();
        texts
            .map(|text| screen.lines().position(|row| row.contains(text)).unwrap_or_else(|| panic!("{text}\n{screen}")))
    }
}

fn mid_reply() -> Chat {
    let mut chat = Chat::new();
    chat.size = (120, 40);
    chat.say("/temperature 1").say("Why is the sky blue?").stream(&["Air "; 40]);
    chat.draw_from(" shorter", 0, &[(" shorter", 0.6), (" blue", 0.25), (" short", 0.1), (" light", 0.05)]);
    chat
}

#[test]
fn the_panel_with_the_focus() {
    let mut chat = mid_reply();
    chat.press("Tab Down Down Right");
    let screens = [(120, 40), (100, 24), (80, 24)].map(|size| {
        chat.size = size;
        chat.screen()
    });
    insta::assert_snapshot!(screens.join("\n"));
}

#[test]
fn the_distribution_follows_the_sliders_between_replies_too() {
    let mut chat = mid_reply();
    chat.end(Outcome::Replied(Finish::Stop)).sees("60%").sees("25%");
    let [short, cut, light] = chat.rows_of(["·short ", "top-p cut", "·light"]);
    assert!(short < cut && cut < light);
    let [blue, cut, short] = chat.press("F7 F7").rows_of(["·blue", "top-p cut", "·short "]);
    assert!(blue < cut && cut < short);
    // At temperature 0.5 the probabilities are squared: 0.36 out of 0.435.
    chat.say("/temperature 0.5").sees("83%").say("/top-k 1").sees("top-k cut").say("/temperature 0").sees("greedy cut");
    chat.say("/preset wild").misses(" cut ").say("/min-p 0.5").sees("min-p cut");
}

#[test]
fn the_distribution_is_of_the_newest_token_then_the_last_open_one_or_the_cursor() {
    let mut chat = mid_reply();
    chat.draw_from(" waves", 0, &[(" waves", 0.99), (" rays", 0.01)]).sees("Air  shorter  ").sees("·rays");
    chat.end(Outcome::Replied(Finish::Stop)).sees("·blue").misses("·rays");
    assert_eq!(chat.press("Ctrl+T End").screen().matches("·rays").count(), 2);
}

#[test]
fn the_arrows_reach_every_knob_and_a_running_reply_folded_or_not() {
    for width in [40, 80, 120] {
        let mut chat = Chat::new();
        chat.size.0 = width;
        chat.say("q")
            .press("Tab Right Down Left Down Right Right Right Right Down Right Down Right Right")
            .sees("1.10");
        chat.press("Down Right Right Right").sees("presence").sees("0.15").press("Down Left").sees("-0.05");
        let turned = Sampling {
            temperature: 0.75,
            top_p: 0.85,
            top_k: 5,
            min_p: 0.05,
            repeat_penalty: 1.1,
            presence_penalty: 0.15,
            frequency_penalty: -0.05,
        };
        assert_eq!(chat.effects.last(), Some(&Effect::SetSampling(chat.job(), turned)));
        chat.press("Down Backspace Up Up Up Up Up Left");
        assert_eq!(chat.state.sampling(), Sampling { temperature: 0.7, top_k: 3, ..turned });
    }
}

#[test]
fn no_knob_turns_to_a_value_that_the_engine_refuses() {
    let mut chat = Chat::new();
    chat.press("Tab");
    for key in ["Left", "Right"].into_iter().flat_map(|key| [key; 7]) {
        chat.press(&[key; 250].join(" ")).press("Down");
        assert_eq!(chat.state.sampling().validate(), Ok(()));
    }
}

#[test]
fn the_sparkline_shows_a_change_of_speed() {
    let mut chat = Chat::new();
    chat.size = (100, 24);
    chat.say("q").stream(&["a"; 21]);
    for _ in 0..5 {
        chat.elapsed += Duration::from_millis(20);
        chat.stream(&["a"]);
    }
    assert_eq!(chat.state.gauges.speeds, [50.0, 50.0, 25.0]);
    chat.sees("▁██▄");
}

#[test]
fn the_gauges_are_there_at_every_height() {
    let mut chat = mid_reply();
    chat.say("/seed 1").say("/preset creative").press("Tab");
    for height in 19..50 {
        chat.size.1 = height;
        chat.sees("frequency").sees("tok/s").sees("first token").sees("41/8192");
    }
}

#[test]
fn tokens_per_pass_and_speeds_are_of_the_latest_reply_in_whole_passes() {
    let mut chat = Chat::new();
    let pass = |accepted| Event::Pass(crate::generate::Pass { drafted: 5, accepted });
    chat.say("q").stream(&["a"]).report(pass(0));
    // Four tokens after 80 ms, a microsecond apart.
    chat.elapsed += Duration::from_millis(80);
    for _ in 0..4 {
        chat.elapsed -= Duration::from_micros(19_999);
        chat.stream(&["b"]);
    }
    chat.report(pass(3)).sees("2.5 tok/pass  50.0 tok/s");
    assert_eq!(Vec::from_iter(chat.state.gauges.speeds.iter().map(|speed| speed.round())), [50.0]);
    chat.size = (120, 40);
    chat.sees("tokens per pass             2.5").end(Outcome::Replied(Finish::Stop));
    chat.say("q").stream(&["a"]).report(pass(0)).sees("tokens per pass             1.0");
}
