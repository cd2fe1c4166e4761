//! A rectangle of text, and the ways to put several together.

use crate::chat::markup::math::Alignment;
use crate::tui::widget::wrap;

#[derive(Debug, Clone)]
pub struct Picture {
    /// At least one, and each is `width` cells wide.
    pub rows: Vec<String>,
    pub width: usize,
    /// The row that lines up with its neighbours.
    pub baseline: usize,
}

impl Picture {
    pub fn text(text: &str) -> Self {
        Self { rows: vec![wrap::visible(text).into()], width: wrap::width(text), baseline: 0 }
    }

    pub fn blank(width: usize) -> Self {
        Self::text(&" ".repeat(width))
    }

    /// One character a row.
    pub fn column(characters: impl IntoIterator<Item = char>, baseline: usize) -> Self {
        Self { rows: characters.into_iter().map(String::from).collect(), width: 1, baseline }
    }

    pub fn height(&self) -> usize {
        self.rows.len()
    }

    /// The rows below the baseline.
    pub fn depth(&self) -> usize {
        self.height() - self.baseline - 1
    }

    /// Side by side, with their baselines level.
    pub fn beside(parts: &[Self]) -> Self {
        let baseline = parts.iter().map(|part| part.baseline).max().unwrap_or(0);
        let depth = parts.iter().map(Self::depth).max().unwrap_or(0);
        let mut rows = vec![String::new(); baseline + 1 + depth];
        for part in parts {
            let blank = " ".repeat(part.width);
            for (index, row) in rows.iter_mut().enumerate() {
                let own = (index + part.baseline).checked_sub(baseline).and_then(|index| part.rows.get(index));
                row.push_str(own.unwrap_or(&blank));
            }
        }
        Self { rows, width: parts.iter().map(|part| part.width).sum(), baseline }
    }

    /// From the top down, with the baseline of `parts[main]`.
    pub fn stack(parts: Vec<Self>, main: usize, alignment: Alignment) -> Self {
        let width = parts.iter().map(|part| part.width).max().unwrap_or(0);
        let baseline = parts[..main].iter().map(Self::height).sum::<usize>() + parts[main].baseline;
        let rows = parts.into_iter().flat_map(|part| part.widened(width, alignment).rows).collect();
        Self { rows, width, baseline }
    }

    /// With whatever there is to put above and below it.
    pub fn between(self, above: Option<Self>, below: Option<Self>, alignment: Alignment) -> Self {
        let main = usize::from(above.is_some());
        Self::stack([above, Some(self), below].into_iter().flatten().collect(), main, alignment)
    }

    pub fn widened(self, width: usize, alignment: Alignment) -> Self {
        let spare = width.saturating_sub(self.width);
        let left = match alignment {
            Alignment::Left => 0,
            Alignment::Center => spare / 2,
            Alignment::Right => spare,
        };
        let rows = self.rows.iter().map(|row| format!("{}{row}{}", " ".repeat(left), " ".repeat(spare - left)));
        Self { rows: rows.collect(), width: self.width + spare, baseline: self.baseline }
    }

    /// A delimiter that is as tall as this picture.
    pub fn delimiter(&self, delimiter: &str) -> Self {
        let height = self.height();
        // The top, a stretch, the middle and the bottom.
        let [top, stretch, middle, bottom] = match delimiter {
            _ if height == 1 => return Self::text(delimiter),
            "(" => ['⎛', '⎜', '⎜', '⎝'],
            ")" => ['⎞', '⎟', '⎟', '⎠'],
            "[" => ['⎡', '⎢', '⎢', '⎣'],
            "]" => ['⎤', '⎥', '⎥', '⎦'],
            "{" => ['⎧', '⎪', '⎨', '⎩'],
            "}" => ['⎫', '⎪', '⎬', '⎭'],
            "⌊" => ['⎢', '⎢', '⎢', '⎣'],
            "⌋" => ['⎥', '⎥', '⎥', '⎦'],
            "⌈" => ['⎡', '⎢', '⎢', '⎢'],
            "⌉" => ['⎤', '⎥', '⎥', '⎥'],
            "|" | "∣" => ['│'; 4],
            "‖" => ['║'; 4],
            _ => return Self::text(delimiter),
        };
        let piece = |row| match row {
            0 => top,
            _ if row == height - 1 => bottom,
            _ if row == (height - 1) / 2 => middle,
            _ => stretch,
        };
        Self::column((0..height).map(piece), self.baseline)
    }
}
