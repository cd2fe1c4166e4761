//! The token view: a reply coloured by how sure the model was, and the alternatives of the token under the cursor.

mod page;

use page::{LEVELS, Page};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Clear, Padding};

use super::{Dialog, Response};
use crate::chat::{Id, ReplyToken};
use crate::generate::Sampling;
use crate::service::RemoteId;
use crate::tui::input::Input;
use crate::tui::state::{Message, Pick, State};
use crate::tui::theme::Theme;
use crate::tui::widget::logprobs::{self, Chart};
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{parts, wrap};

const SIDE: u16 = 30;
/// Below this, the alternatives go under the text.
const SIDE_BY_SIDE: u16 = 60;

pub struct TokenView {
    message: Id,
    depth: usize,
    page: Page,
    cursor: usize,
    /// A copy of the token under the cursor.
    detail: Option<Detail>,
    /// The rank of the selected alternative, while the arrows are choosing one.
    choice: Option<usize>,
    /// The model that wrote the reply, if another is loaded.
    other_model: Option<String>,
    /// Whether an endpoint wrote the reply, in which case its token ids may be placeholders.
    is_remote: bool,
    /// False while the model is on an endpoint.
    can_branch: bool,
    first_row: usize,
    height: usize,
    /// Where the text was drawn.
    text: Rect,
}

struct Detail {
    index: usize,
    token: ReplyToken,
    sampling: Sampling,
    was_picked: bool,
}

impl TokenView {
    pub fn new(message: Id, depth: usize) -> Self {
        let page = Page::default();
        Self {
            message,
            depth,
            page,
            cursor: 0,
            detail: None,
            choice: None,
            other_model: None,
            is_remote: false,
            can_branch: true,
            first_row: 0,
            height: 1,
            text: Rect::ZERO,
        }
    }

    fn pick(&self, rank: usize) -> Response {
        let pick = self.detail.as_ref().and_then(|Detail { index, token, .. }| {
            let alternative = token.logprobs.top.get(rank)?;
            Some(Pick { message: self.message, index: *index, id: alternative.id, label: alternative.text.clone() })
        });
        pick.map_or(Response::Taken, |pick| Response::Close(Some(Message::Picked(pick))))
    }

    fn choose(&mut self, rank: usize, key: &str) -> Response {
        let count = self.detail.as_ref().map_or(1, |detail| detail.token.logprobs.top.len());
        self.choice = match key {
            "Up" => Some((rank + count - 1) % count),
            "Down" => Some((rank + 1) % count),
            "Enter" => return self.pick(rank),
            "Esc" => None,
            _ => return self.step(key),
        };
        Response::Taken
    }

    fn step(&mut self, key: &str) -> Response {
        let cursor = self.cursor;
        let count = self.page.tokens();
        let page = &self.page;
        let is_doubtful = |&index: &usize| page.is_doubtful(index);
        self.cursor = match key {
            "Left" | "h" => cursor.saturating_sub(1),
            "Right" | "l" => (cursor + 1).min(count.saturating_sub(1)),
            "Up" | "k" => page.step_rows(cursor, -1),
            "Down" | "j" => page.step_rows(cursor, 1),
            "PageUp" => page.step_rows(cursor, -self.height.cast_signed()),
            "PageDown" => page.step_rows(cursor, self.height.cast_signed()),
            "Home" => 0,
            "End" => count.saturating_sub(1),
            "Tab" | "n" => (cursor + 1..count).chain(0..cursor).find(is_doubtful).unwrap_or(cursor),
            "Shift+Tab" | "N" => (cursor + 1..count).chain(0..cursor).rfind(is_doubtful).unwrap_or(cursor),
            "Enter" => {
                // Start on the likeliest token other than the sampled one.
                let token = self.detail.as_ref().map(|detail| &detail.token);
                self.choice = token
                    .and_then(|token| token.logprobs.top.iter().position(|alternative| alternative.id != token.id));
                return Response::Taken;
            }
            "Ctrl+T" | "q" => return Response::Close(None),
            _ => return Response::Pass,
        };
        self.choice = None;
        Response::Taken
    }

    fn side(&self, area: Rect, theme: &Theme) -> Vec<Line<'static>> {
        let width = usize::from(area.width);
        let height = usize::from(area.height);
        let Some(Detail { index, token, sampling, was_picked }) = &self.detail else {
            return wrap::lines("Waiting for the first token…", width, theme.muted);
        };
        let place = format!("Token {} of {}", index + 1, self.page.tokens());
        let id = if self.is_remote { String::new() } else { format!("id {}", token.id) };
        let mut lines = vec![parts::spread(place.bold(), Span::styled(id, theme.muted), width)];
        let chart = Chart { token, sampling: *sampling, is_tempered: false, choice: Some(self.choice) };
        lines.extend((height > 14).then(Line::default));
        lines.extend(chart.lines(width, height.saturating_sub(lines.len()), theme));
        lines.push(Line::default());
        let how = match was_picked {
            true => "You picked this token.".into(),
            false => format!("The model's own odds. It was drawn at temperature {}.", sampling.temperature),
        };
        let notes = [
            token.logprobs.top.is_empty().then(|| "Its logprobs were not recorded.".into()),
            (!self.can_branch).then(|| "Branching from a token is unavailable on an endpoint.".into()),
            self.other_model
                .as_ref()
                .filter(|_| self.can_branch)
                .map(|model| format!("Written by {model}; the loaded model would go on from the text.")),
            token.text.is_empty().then(|| "It has no text of its own: part of a character, or a control token.".into()),
            Some(how),
        ];
        lines.extend(notes.into_iter().flatten().flat_map(|note| wrap::lines(&note, width, theme.muted)));
        lines
    }
}

impl Dialog for TokenView {
    fn observe(&mut self, state: &State) {
        let node = state.conversation.at(self.depth).filter(|node| node.id == self.message);
        let Some((message, reply)) = node.and_then(|node| Some((&node.message, node.reply.as_ref()?))) else { return };
        if self.page.tokens() == 0 {
            self.page = Page::new(&reply.message_before(0, message).content());
        }
        for token in reply.tokens.iter().skip(self.page.tokens()) {
            self.page.push(token);
        }
        let index = self.cursor;
        if self.detail.as_ref().is_none_or(|detail| detail.index != index) {
            let sampling = reply.sampling_at(index);
            let was_picked = reply.picked.contains(&index);
            self.detail = reply.tokens.get(index).cloned().map(|token| Detail { index, token, sampling, was_picked });
        }
        self.is_remote = RemoteId::parse(&reply.model).is_some();
        self.can_branch = state.remote().is_none();
        let is_other_model = state.model.as_ref().is_some_and(|model| model.id != reply.model);
        self.other_model = is_other_model.then(|| reply.model_name().into());
    }

    fn input(&mut self, input: &Input) -> Response {
        let key = match input {
            Input::Text(text) if text.len() == 1 => text,
            Input::Mouse(_, cell) => {
                let token = self.page.token_at(self.first_row + usize::from(cell.y), cell.x.into());
                self.cursor = token.unwrap_or(self.cursor);
                self.choice = None;
                return Response::Taken;
            }
            _ => input.key(),
        };
        match ((0..10).find(|&rank| logprobs::digit(rank).is_some_and(|digit| key.starts_with(digit))), self.choice) {
            (Some(rank), _) => self.pick(rank),
            (None, Some(rank)) => self.choose(rank, key),
            (None, None) => self.step(key),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        frame.render_widget(Clear, area);
        let area = Rect { y: area.y + area.height.min(1), height: area.height.saturating_sub(1), ..area };
        let block = parts::bordered(theme.accent).title(" Tokens ".bold()).title(legend(theme).right_aligned());
        let block = block.padding(Padding::new(1, 1, (area.height > 20).into(), 0));
        let inside = block.inner(area);
        frame.render_widget(block, area);
        let [text, side] = inside.layout(&match inside.width {
            SIDE_BY_SIDE.. => Layout::horizontal([Fill(1), Length(SIDE)]).spacing(2),
            _ => Layout::vertical([Fill(1), Length((inside.height / 2).min(13))]).spacing(1),
        });

        // One column is for the space that may hang past the end of a row.
        self.page.lay_out(usize::from(text.width).saturating_sub(1).max(1));
        self.text = text;
        self.height = usize::from(text.height).max(1);
        let row = self.page.row_of(self.cursor);
        self.first_row = self.first_row.clamp((row + 1).saturating_sub(self.height), row);
        self.first_row = self.first_row.min(self.page.rows().saturating_sub(self.height));
        for (row, place) in (self.first_row..self.page.rows()).zip(text.rows()) {
            frame.render_widget(self.page.line(row, self.cursor, theme), place);
        }
        parts::scrollbar(frame, Rect { x: text.right(), width: 1, ..text }, self.first_row, self.page.rows(), theme);
        frame.render_widget(Text::from(self.side(side, theme)), side);
    }

    fn token(&self) -> Option<(usize, usize)> {
        Some((self.depth, self.cursor))
    }

    fn regions(&self) -> Regions {
        Regions::of_text(self.text)
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        match self.choice {
            _ if !self.can_branch => vec![("←→↑↓", "move"), ("Tab", "next doubtful"), ("Esc", "close")],
            Some(_) => vec![("↑↓", "choose a token"), ("Enter", "go on from it, as a new branch"), ("Esc", "back")],
            None => {
                vec![
                    ("←→↑↓", "move"),
                    ("Tab", "next doubtful"),
                    ("Enter", "alternatives"),
                    ("1-0", "branch"),
                    ("Esc", "close"),
                ]
            }
        }
    }
}

fn legend(theme: &Theme) -> Line<'static> {
    let plain = |text| Span::styled(text, Style::reset());
    let mut line = Line::from(plain(" how sure: "));
    for (least, style) in LEVELS.into_iter().zip(theme.certainty) {
        let text = if least > 0.0 { logprobs::percent(least) + "+" } else { "less".into() };
        line.extend([Span::styled(text, Style::reset().patch(style)), plain(" ")]);
    }
    line
}
