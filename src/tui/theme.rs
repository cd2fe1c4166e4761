//! Every colour on the screen, by its role.

use ratatui::style::{Color, Style};

/// Text and background keep the terminal's own colours, and the rest are mid-tones that read on dark and on light.
/// So the first frame is right without asking the terminal anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(dead_code)]
pub struct Theme {
    /// What has the focus or can be changed.
    pub accent: Style,
    pub user: Style,
    pub assistant: Style,
    pub system: Style,
    /// Labels and hints.
    pub muted: Style,
    /// Borders and empty tracks.
    pub faint: Style,
    pub good: Style,
    pub warning: Style,
    pub error: Style,
    /// Laid over what is selected.
    pub selection: Style,
    /// Laid over each match of a search, and over the one that the search stands on.
    pub found: Style,
    pub found_current: Style,
    /// For tokens, from those that the model was sure of to those that it was not.
    pub certainty: [Style; 5],
}

impl Theme {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        if !variable("NO_COLOR").is_empty() {
            Self::colorless()
        } else if cfg!(windows) || !variable("COLORTERM").is_empty() || variable("TERM").contains("256") {
            Self::rich()
        } else {
            Self::basic()
        }
    }

    /// From the fixed part of the 256-colour palette.
    pub fn rich() -> Self {
        let color = |index| Style::new().fg(Color::Indexed(index));
        Self {
            accent: color(99),
            user: color(32),
            assistant: color(99),
            system: color(172),
            muted: color(244),
            faint: color(244).dim(),
            good: color(35),
            warning: color(172),
            error: color(167),
            certainty: [Style::new(), color(35), color(178), color(172), color(167)],
            ..Self::colorless()
        }
    }

    /// From the user's own 16 colours, without the greys, one of which is often the background.
    pub fn basic() -> Self {
        let color = |color| Style::new().fg(color);
        Self {
            accent: color(Color::Magenta),
            user: color(Color::Cyan),
            assistant: color(Color::Magenta),
            system: color(Color::Green),
            good: color(Color::Green),
            warning: color(Color::Red),
            error: color(Color::Red),
            ..Self::colorless()
        }
    }

    pub fn colorless() -> Self {
        let plain = Style::new();
        Self {
            accent: plain,
            user: plain,
            assistant: plain,
            system: plain,
            muted: plain.dim(),
            faint: plain.dim(),
            good: plain,
            warning: plain.bold(),
            error: plain.bold(),
            selection: plain.reversed(),
            found: plain.underlined().bold(),
            found_current: plain.reversed().bold(),
            certainty: [plain.dim(), plain, plain.italic(), plain.underlined(), plain.underlined().bold()],
        }
    }
}
