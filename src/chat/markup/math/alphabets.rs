//! TeX's fonts as Unicode's Mathematical Alphanumeric Symbols, which both terminals and browsers can show.

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Font {
    #[default]
    Italic,
    Upright,
    Bold,
    DoubleStruck,
    Script,
    Fraktur,
}

impl Font {
    /// The font that a command such as `\mathbb` gives its argument.
    pub fn of_command(name: &str) -> Option<Self> {
        Some(match name {
            "mathit" | "mathnormal" => Self::Italic,
            "mathrm" | "mathup" | "mathsf" | "mathtt" => Self::Upright,
            "mathbf" | "boldsymbol" | "bm" | "bold" | "pmb" => Self::Bold,
            "mathbb" | "mathbbm" | "mathds" | "Bbb" => Self::DoubleStruck,
            "mathcal" | "mathscr" => Self::Script,
            "mathfrak" => Self::Fraktur,
            _ => return None,
        })
    }

    /// The font that a command such as `\bf` gives the rest of its group.
    pub fn of_switch(name: &str) -> Option<Self> {
        Some(match name {
            "it" => Self::Italic,
            "rm" | "sf" | "tt" => Self::Upright,
            "bf" => Self::Bold,
            "cal" => Self::Script,
            _ => return None,
        })
    }

    pub fn apply(self, c: char) -> char {
        // These alphabets have holes for letters that Unicode already had elsewhere, such as ℝ.
        let (capital_a, zero, holes, older) = match self {
            Self::Italic | Self::Upright => return c,
            Self::Bold => ('𝐀', Some('𝟎'), "", ""),
            Self::DoubleStruck => ('𝔸', Some('𝟘'), "CHNPQRZ", "ℂℍℕℙℚℝℤ"),
            Self::Script => ('𝒜', None, "BEFHILMRego", "ℬℰℱℋℐℒℳℛℯℊℴ"),
            Self::Fraktur => ('𝔄', None, "CHIRZ", "ℭℌℑℜℨ"),
        };
        if let Some(letter) = holes.find(c).and_then(|index| older.chars().nth(index)) {
            return letter;
        }
        let (first, styled_first) = match (c, zero) {
            ('A'..='Z', _) => ('A', u32::from(capital_a)),
            ('a'..='z', _) => ('a', u32::from(capital_a) + 26),
            ('0'..='9', Some(zero)) => ('0', zero.into()),
            ('Α'..='Ω', _) if self == Self::Bold => ('Α', '𝚨'.into()),
            ('α'..='ω', _) if self == Self::Bold => ('α', '𝛂'.into()),
            _ => return c,
        };
        char::from_u32(styled_first + u32::from(c) - u32::from(first)).unwrap_or(c)
    }
}
