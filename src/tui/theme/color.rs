//! Colours, and how many of them a terminal has.

use ratatui::style::Color;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rgb(pub [u8; 3]);

impl Rgb {
    /// These stand in for a background that is only known to be dark or light.
    pub const DARK: Self = Self([0x1c; 3]);
    pub const LIGHT: Self = Self([0xff; 3]);

    /// Reads `#rrggbb`.
    pub fn parse(text: &str) -> Option<Self> {
        let digits =
            text.strip_prefix('#').filter(|hex| hex.len() == 6 && hex.chars().all(|c| c.is_ascii_hexdigit()))?;
        let [_, channels @ ..] = u32::from_str_radix(digits, 16).ok()?.to_be_bytes();
        Some(Self(channels))
    }

    /// Blends towards `other`, by a `share` from 0 to 1.
    pub fn mix(self, other: Self, share: f32) -> Self {
        Self([0, 1, 2].map(|i| (f32::from(self.0[i]) * (1.0 - share) + f32::from(other.0[i]) * share).round() as u8))
    }

    pub fn is_dark(self) -> bool {
        let [red, green, blue] = self.0.map(f32::from);
        0.299 * red + 0.587 * green + 0.114 * blue < 128.0
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    None,
    Sixteen,
    #[default]
    Indexed,
    True,
}

impl Depth {
    /// `variable` gives an empty string for one that is unset.
    pub fn find(variable: impl Fn(&str) -> String) -> Self {
        let term = variable("TERM");
        let colorterm = variable("COLORTERM");
        let is_modern = ["direct", "kitty", "ghostty", "alacritty", "foot", "wezterm"].iter().any(|t| term.contains(t));
        if !variable("NO_COLOR").is_empty() {
            Self::None
        } else if cfg!(windows) || is_modern || colorterm == "truecolor" || colorterm == "24bit" {
            Self::True
        } else if term.contains("256") || !colorterm.is_empty() {
            Self::Indexed
        } else {
            Self::Sixteen
        }
    }

    /// Of the 256 indexed colours, only the cube and the greys are used, because users redefine the
    /// first 16.
    pub(super) fn nearest(self, Rgb(color @ [red, green, blue]): Rgb) -> Color {
        const LEVELS: [u8; 6] = [0, 95, 135, 175, 215, 255];
        if self == Self::True {
            return Color::Rgb(red, green, blue);
        }
        let [r, g, b] = color.map(|c| (0..6).min_by_key(|&i| LEVELS[usize::from(i)].abs_diff(c)).unwrap_or(0_u8));
        let cube = (16 + 36 * r + 6 * g + b, [r, g, b].map(|i| LEVELS[usize::from(i)]));
        let greys = (0..24).map(|step| (232 + step, [8 + 10 * step; 3]));
        let distance = |other: &[u8; 3]| (0..3).map(|i| u32::from(color[i].abs_diff(other[i])).pow(2)).sum::<u32>();
        Color::Indexed(greys.chain([cube]).min_by_key(|(_, other)| distance(other)).unwrap_or(cube).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_of_256_follows_xterms_table() {
        let nearest = |hex| Depth::Indexed.nearest(Rgb::parse(hex).unwrap());
        assert_eq!(["#ff0000", "#8860fa", "#313030", "#ffffff"].map(nearest), [196, 99, 236, 231].map(Color::Indexed));
    }

    #[cfg(unix)]
    #[test]
    fn the_environment_tells_the_depth() {
        let depth = |values: [&str; 3]| {
            Depth::find(|name| {
                values[["TERM", "COLORTERM", "NO_COLOR"].iter().position(|n| *n == name).unwrap()].into()
            })
        };
        let cases = [["xterm", "truecolor", "1"], ["xterm", "", ""], ["tmux-256color", "", ""], ["xterm", "24bit", ""]];
        assert_eq!(cases.map(depth), [Depth::None, Depth::Sixteen, Depth::Indexed, Depth::True]);
    }
}
