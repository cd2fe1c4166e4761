//! Every colour on the screen, by its role.
//!
//! Text and background keep the terminal's own colours. The rest come from a [`Scheme`], fitted to what the terminal
//! can show and to its background.

mod color;
pub mod scheme;

use ratatui::style::{Color, Style};

pub use color::{Depth, Rgb};
pub use scheme::Scheme;

use crate::chat::markup::highlight::Class;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    /// Laid over every match of a search, and over the current match.
    pub found: Style,
    pub found_current: Style,
    /// For tokens, from those that the model was sure of to those that it was not.
    pub certainty: [Style; 5],
    /// A background just off the terminal's own. It is empty while that is unknown.
    pub surface: Style,
    pub link: Style,
    /// Code within a line.
    pub code: Style,
    /// Keywords, strings, numbers, comments, functions and types.
    syntax: [Style; 6],
}

impl Theme {
    pub fn new(scheme: &Scheme, depth: Depth, background: Option<Rgb>) -> Self {
        let colors = match (depth, scheme.on(background)) {
            (Depth::None, _) => return Self::colorless(),
            (Depth::Sixteen, _) | (_, None) => return Self::basic(),
            (_, Some(colors)) => colors,
        };
        let ink = |color| Style::new().fg(depth.nearest(color));
        let [accent, user, assistant, system, muted, faint, good, warning, error, syntax @ ..] = colors;
        let [keyword, string, number, comment, function, kind] = syntax.map(ink);
        let theme = Self {
            accent: ink(accent),
            user: ink(user),
            assistant: ink(assistant),
            system: ink(system),
            muted: ink(muted),
            faint: ink(faint),
            good: ink(good),
            warning: ink(warning),
            error: ink(error),
            found: ink(warning).underlined().bold(),
            found_current: ink(warning).reversed().bold(),
            certainty: [Style::new(), ink(good), ink(warning), ink(warning.mix(error, 0.5)), ink(error).underlined()],
            link: ink(user).underlined(),
            code: number,
            syntax: [keyword, string, number, comment.italic(), function, kind],
            ..Self::colorless()
        };
        let Some(background) = background else { return theme };
        let tint = |color, share| Style::new().bg(depth.nearest(background.mix(color, share)));
        let surface = tint(muted, if background.is_dark() { 0.13 } else { 0.08 });
        Self { surface, code: theme.code.patch(surface), selection: tint(accent, 0.25), ..theme }
    }

    /// The default scheme in 256 colours, on an unknown background.
    #[cfg(test)]
    pub fn rich() -> Self {
        Self::new(&Scheme::default(), Depth::Indexed, None)
    }

    /// From the user's own 16 colours, without the greys, one of which is often the background.
    pub fn basic() -> Self {
        use Color::{Blue, Cyan, Green, Magenta, Red, Yellow};
        let color = |color| Style::new().fg(color);
        let plain = Self::colorless();
        Self {
            accent: color(Magenta),
            user: color(Cyan),
            assistant: color(Magenta),
            system: color(Green),
            good: color(Green),
            warning: color(Red),
            error: color(Red),
            certainty: [Style::new(), color(Green), color(Yellow), color(Red), color(Red).underlined().bold()],
            link: color(Cyan).underlined(),
            code: color(Cyan),
            syntax: [color(Magenta), color(Green), color(Red), plain.muted.italic(), color(Blue).bold(), color(Cyan)],
            ..plain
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
            surface: plain,
            link: plain.underlined(),
            code: plain.bold(),
            syntax: [plain.bold(), plain, plain, plain.dim().italic(), plain, plain],
        }
    }

    pub fn syntax(&self, class: Class) -> Style {
        let [keyword, string, number, comment, function, kind] = self.syntax;
        match class {
            Class::Keyword => keyword,
            Class::String => string,
            Class::Number => number,
            Class::Comment => comment,
            Class::Function => function,
            Class::Type => kind,
            Class::Inserted => self.good,
            Class::Deleted => self.error,
        }
    }
}
