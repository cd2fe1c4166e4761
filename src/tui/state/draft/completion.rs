//! The popup that completes a command's name, and then its argument.

use std::path::is_separator;

use crate::tui::action::{self, Action, Choice, Choices, Handled, keymap};
use crate::tui::input::Input;
use crate::tui::state::{BackgroundTask, Listing, State};
use crate::tui::widget::fuzzy;

/// A draft longer than any path is not being completed.
const MAX_BYTES: usize = 4096;

#[derive(Default)]
pub struct Completion {
    /// The draft that the offers were made for. The popup closes when anything but typing changes the draft.
    typed: String,
    /// The popup is open while there are any.
    pub offers: Vec<Offer>,
    pub selected: usize,
    /// The arrows were used, so Enter means the selection and not what is typed.
    has_moved: bool,
    /// The latest listing that was asked for, and its choices once they have come.
    listing: Option<(Listing, Option<Vec<Choice>>)>,
    /// Whether Tab was pressed before the listing's choices arrived.
    is_tab_pending: bool,
}

pub struct Offer {
    pub label: String,
    /// Which graphemes of the label matched.
    pub matched: Vec<u32>,
    pub about: String,
    pub keys: String,
    /// What the draft becomes if the offer is accepted.
    line: String,
    /// Whether that draft can run as it is.
    is_whole: bool,
}

impl Completion {
    /// Whether Enter completes the command rather than running it. It runs only a command that was typed in full or
    /// chosen with the arrows.
    pub fn enter_completes(&self) -> bool {
        let Some(offer) = self.offers.get(self.selected) else { return false };
        let begins_it =
            |name: &str| !name.is_empty() && action::named(name).is_err() && offer.line[1..].starts_with(name);
        if self.has_moved { !offer.is_whole } else { !self.typed.contains(' ') && begins_it(&self.typed[1..]) }
    }
}

impl State {
    /// Opens the popup for the draft as it is now, if that is a command.
    pub(super) fn complete(&mut self) {
        let typed = self.draft.text();
        if typed.len() > MAX_BYTES || !self.draft.is_at_end() || action::parse(typed).is_none() {
            self.completion = Completion::default();
            return;
        }
        let typed = typed.to_owned();
        let offers = match typed[1..].split_once(' ') {
            None => commands(&typed[1..]),
            Some((name, rest)) => action::named(name).map_or(Vec::new(), |action| self.arguments(action, rest)),
        };
        self.completion = Completion { typed, offers, listing: self.completion.listing.take(), ..Default::default() };
    }

    pub(super) fn close_stale_completion(&mut self) {
        if self.completion.typed != self.draft.text() || !self.draft_has_focus() {
            self.completion = Completion::default();
        }
    }

    fn arguments(&mut self, action: &Action, typed: &str) -> Vec<Offer> {
        let typed = typed.trim_start();
        let is_path = match action.choices {
            Choices::Paths => true,
            Choices::Models => typed.starts_with(['.', '~']) || std::path::Path::new(typed).has_root(),
            _ => false,
        };
        let (folder, query) = match typed.trim_start_matches(['"', '\'']) {
            path if is_path => path.split_at(path.rfind(is_separator).map_or(0, |at| at + 1)),
            _ => ("", typed),
        };
        let mut choices = match action.choices {
            Choices::Usage => action.words().map(|word| Choice::new(word, "")).collect(),
            Choices::Of(list) => list(self),
            Choices::Themes => self.listing(Listing::Themes),
            Choices::Prompts => self.listing(Listing::Prompts),
            Choices::Models if !is_path => self.listing(Listing::Models),
            Choices::Models | Choices::Paths => self.listing(Listing::Folder(folder.into())),
        };
        choices.retain(|choice| !is_path || !choice.text.starts_with('.') || query.starts_with('.'));
        let offer = |found: fuzzy::Found| {
            let Choice { text, about } = choices[found.index].clone();
            let line = format!("/{} {folder}{text}", action.command);
            let is_whole = !text.ends_with(is_separator);
            Offer { label: text, matched: found.matched, about, keys: String::new(), line, is_whole }
        };
        let offers: Vec<_> = ranked(query, choices.iter().map(|choice| &*choice.text).collect()).map(offer).collect();
        // There is nothing to add to the only choice, typed in full.
        if matches!(&offers[..], [only] if only.label == query) { Vec::new() } else { offers }
    }

    /// Returns a listing's choices. They are empty until the background task has answered.
    fn listing(&mut self, wanted: Listing) -> Vec<Choice> {
        if let Some((_, choices)) = self.completion.listing.as_ref().filter(|(listing, _)| *listing == wanted) {
            return choices.clone().unwrap_or_default();
        }
        self.completion.listing = Some((wanted.clone(), None));
        self.start_task(BackgroundTask::Offer(wanted));
        Vec::new()
    }

    pub fn offered(&mut self, listing: Listing, choices: Vec<Choice>) {
        if let Some((_, slot @ None)) = self.completion.listing.as_mut().filter(|(wanted, _)| *wanted == listing) {
            *slot = Some(choices);
            let is_tab_pending = self.completion.is_tab_pending;
            self.complete();
            if is_tab_pending {
                self.take_offer();
            }
        }
    }

    /// Offers input to the popup. `None` leaves it to the actions and the draft.
    pub fn completion_input(&mut self, input: &Input) -> Option<Handled> {
        let has_focus = self.draft_has_focus();
        let completion = &mut self.completion;
        let count = completion.offers.len();
        let sends = keymap::bound_to(input.key()).is_some_and(|(to, given)| to.command == "send" && given.is_none());
        match input.key() {
            "Tab" if matches!(completion.listing, Some((_, None))) => completion.is_tab_pending = true,
            "Esc" if self.set_aside.is_some() && has_focus => self.draft.set_text(""),
            _ if count == 0 => return None,
            key @ ("Up" | "Shift+Tab" | "Down") => {
                let step = if key == "Down" { 1 } else { count - 1 };
                completion.selected = (completion.selected + step) % count;
                completion.has_moved = true;
            }
            "Esc" => *completion = Completion::default(),
            "Tab" => self.take_offer(),
            _ if sends && completion.enter_completes() => self.take_offer(),
            _ if sends => {
                if completion.has_moved {
                    self.draft.set_text(&completion.offers[completion.selected].line);
                }
                // Close the popup, or it would cover the error of a mistyped command.
                self.completion = Completion::default();
                return None;
            }
            _ => return None,
        }
        Some(Ok(()))
    }

    fn take_offer(&mut self) {
        if let Some(offer) = self.completion.offers.get(self.completion.selected) {
            self.draft.set_text(&offer.line);
            self.complete();
        }
    }
}

fn commands(typed: &str) -> Vec<Offer> {
    let actions: Vec<_> = action::all().collect();
    let offer = |found: fuzzy::Found| {
        let action = actions[found.index];
        Offer {
            label: action.usage(),
            matched: found.matched.iter().map(|place| place + 1).collect(),
            about: action.help.into(),
            keys: action.key_names(),
            line: format!("/{}{}", action.command, if action.argument.is_empty() { "" } else { " " }),
            is_whole: !action.needs_argument(),
        }
    };
    ranked(typed, actions.iter().map(|action| action.command).collect()).map(offer).collect()
}

/// Ranks an exact match first, then prefix matches, then fuzzy matches.
fn ranked(query: &str, names: Vec<&str>) -> impl Iterator<Item = fuzzy::Found> + use<> {
    let mut found = fuzzy::rank(query, &names);
    found.sort_by_key(|found| (names[found.index] != query, !names[found.index].starts_with(query)));
    found.into_iter()
}
