//! What lies under the mouse. Each frame lists its regions, and a gesture finds the topmost.

use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

/// A message of the branch in view, or one of its code blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Selection {
    pub depth: usize,
    pub code: Option<usize>,
}

impl Selection {
    pub fn whole(depth: usize) -> Self {
        Self { depth, code: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    /// A key or a command, as a hint names it.
    Hint(String),
    Message(Selection),
    /// An arrow of `‹ 2/3 ›`.
    Branch {
        depth: usize,
        step: isize,
    },
    /// The draft, or a dialog's text box. It receives clicks relative to this corner.
    Text(Position),
    /// A row of the panel, and the track on it.
    Slider {
        knob: usize,
        track: Rect,
    },
    /// An item of a list, this many below the selected one.
    Item(isize),
}

/// The regions of a frame, from the bottom layer to the top.
#[derive(Default)]
pub struct Regions(Vec<(Rect, Target)>);

impl Regions {
    pub fn of_text(area: Rect) -> Self {
        Self(vec![(area, Target::Text(area.as_position()))])
    }

    /// For the items of a list that are in sight, from its `first` on.
    pub fn of_items(areas: impl Iterator<Item = Rect>, first: usize, selected: usize) -> Self {
        Self(areas.zip((first.cast_signed() - selected.cast_signed()..).map(Target::Item)).collect())
    }

    pub fn cover(&mut self, over: Self) {
        self.0.extend(over.0);
    }

    pub fn add(&mut self, area: Rect, target: Target) {
        self.0.push((area, target));
    }

    /// For a line of [`hints`](super::parts::hints). Of keys such as `F5/F6`, each is a target of its own.
    pub fn add_hints(&mut self, hints: &Line, row: Rect) {
        let mut x = row.x;
        for [keys, meaning] in hints.spans.as_chunks().0 {
            let end = x + (keys.width() + meaning.width()) as u16;
            let is_pair = keys.content.starts_with(char::is_alphabetic) && !keys.content.ends_with('/');
            for key in keys.content.split(|c| is_pair && c == '/') {
                let area = Rect { x, width: end.saturating_sub(x), ..row };
                self.add(area.intersection(row), Target::Hint(key.into()));
                x += key.len() as u16 + 1;
            }
            x = end;
        }
    }

    pub fn at(&self, position: Position) -> Option<Target> {
        self.0.iter().rfind(|(area, _)| area.contains(position)).map(|(_, target)| target.clone())
    }
}
