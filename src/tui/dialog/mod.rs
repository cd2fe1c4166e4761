//! Dialogs: layers over the chat, one to a file. The top one takes the input, and they are drawn bottom up.

mod confirm;
mod defaults;
mod edit;
mod help;
mod history;
mod list;
mod models;
mod palette;
mod presets;
mod preview;
mod prompts;
mod removal;
mod system;
mod themes;
mod tokens;
mod unsaved;

use ratatui::Frame;
use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::style::Stylize;
use ratatui::widgets::{Clear, Padding};

pub use confirm::Confirm;
pub use defaults::DefaultsChoice;
pub use edit::MessageEditor;
pub use help::Help;
pub use history::HistoryScreen;
pub use models::ModelPicker;
pub use palette::Palette;
pub use presets::PresetPicker;
pub use prompts::PromptPicker;
pub use removal::RemovalReview;
pub use system::SystemEditor;
pub use themes::ThemePicker;
pub use tokens::TokenView;
pub use unsaved::UnsavedWarning;

use super::action::{self, keymap};
use super::input::Input;
use super::state::{Message, State};
use super::theme::{Scheme, Theme};
use super::widget::editor::Editor;
use super::widget::parts;
use super::widget::regions::Regions;
use crate::chat::Id;
use crate::chat::store::{Answer, Request};
use crate::text;

/// A dialog changes the rest of the state only through the messages that it responds with.
pub trait Dialog {
    fn input(&mut self, input: &Input) -> Response;

    /// `area` is all that it may cover.
    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme);

    /// Its keys and what they do, for the bottom line.
    fn hints(&self) -> Vec<(&'static str, &'static str)>;

    /// Called after every update, for a dialog that shows something live.
    fn observe(&mut self, _: &State) {}

    /// A theme to preview on the whole screen while this dialog is on top.
    fn scheme(&self) -> Option<&Scheme> {
        None
    }

    /// The depth of the reply and the index of the token under the cursor, which the panel shows.
    fn token(&self) -> Option<(usize, usize)> {
        None
    }

    /// Returns its requests to the store since the last call.
    fn take_requests(&mut self) -> Vec<Request> {
        Vec::new()
    }

    /// Returns whether the dialog handles the store's answers.
    fn on_store_answer(&mut self, _: &Answer) -> bool {
        false
    }

    /// Its multi-line editor, whose text the external editor may change.
    fn editor(&mut self) -> Option<&mut Editor> {
        None
    }

    /// Its clickable regions, as last drawn.
    fn regions(&self) -> Regions {
        Regions::default()
    }

    /// The id and new version of the user message that it is editing, once that has changed. Read-ahead prefills it.
    fn question(&self) -> Option<(Id, text::Message)> {
        None
    }

    /// What the user would lose if it were closed now.
    fn unsaved_text(&self) -> Option<String> {
        None
    }
}

#[allow(clippy::large_enum_variant, reason = "one is made for each key press, and none is kept")]
pub enum Response {
    Taken,
    /// Pass the input to the keys that work anywhere, such as Esc, which closes the dialog.
    Pass,
    /// Send a message and stay open, beneath any dialog that it opens.
    Send(Message),
    Close(Option<Message>),
}

const PADDING: Padding = Padding::symmetric(2, 1);
/// What the border and the padding add to a dialog's width and height.
const SURROUND: (u16, u16) = (2 + PADDING.left + PADDING.right, 2 + PADDING.top + PADDING.bottom);

/// The column of a dialog's border that is beside these rows of its inside.
fn right_border(inside: Rect) -> Rect {
    Rect { x: inside.right() + PADDING.right, width: 1, ..inside }
}

/// The key of the user's own editor, if it has one.
fn editor_hint() -> Option<(&'static str, &'static str)> {
    hint_for("editor", "editor")
}

/// The key of a command, if it has one, and what it does here.
fn hint_for(command: &str, meaning: &'static str) -> Option<(&'static str, &'static str)> {
    Some((*keymap::keys_of(action::named(command).ok()?).first()?, meaning))
}

/// The width inside a dialog that would like `wanted` columns.
fn inner_width(area: Rect, wanted: u16) -> u16 {
    wanted.min(area.width.saturating_sub(SURROUND.0))
}

/// Draws an empty dialog in the middle of `area`, and returns its inside: `width` by `height` if there is room.
fn open(frame: &mut Frame, area: Rect, title: &str, (width, height): (u16, usize), theme: &Theme) -> Rect {
    let height = u16::try_from(height).unwrap_or(u16::MAX).saturating_add(SURROUND.1);
    let outside = area.centered(Constraint::Length(width + SURROUND.0), Constraint::Length(height));
    let block = parts::bordered(theme.accent).title(format!(" {title} ").bold()).padding(PADDING);
    let inside = block.inner(outside);
    // Clear one more column on each side, or a wide character beneath could overlap the border.
    frame.render_widget(Clear, outside.outer(Margin::new(1, 0)).intersection(area));
    frame.render_widget(block, outside);
    inside
}
