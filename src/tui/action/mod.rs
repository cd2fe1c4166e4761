//! Every action that a user can ask for. This one table drives the keys, the slash commands and the
//! help.
//!
//! A key only stands for a command and its argument, so whatever a key does can also be typed.

pub mod keymap;

use super::state::State;
use crate::spelling::nearest;

/// An error is shown to the user, and a typed command stays in the draft to be mended.
pub type Handled = Result<(), String>;

#[derive(Debug)]
pub struct Action {
    /// The command's name, without its slash.
    pub command: &'static str,
    /// How the help writes its argument. Empty if it takes none.
    pub argument: &'static str,
    pub help: &'static str,
    pub bindings: &'static [Binding],
    pub scope: KeyScope,
    pub choices: Choices,
    pub run: fn(&mut State, Option<&str>) -> Handled,
}

/// A key, and the argument that it gives to the action.
pub type Binding = (&'static str, Option<&'static str>);

/// Where an action's keys work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyScope {
    /// While no dialog is open.
    Chat,
    /// Over a dialog too, unless the dialog uses the key.
    Anywhere,
    /// Only while the draft is empty. Otherwise the key edits the draft.
    EmptyDraft,
}

/// What completes an action's argument.
#[derive(Debug, Clone, Copy)]
pub enum Choices {
    /// The lowercase words in its usage, such as `up|down`.
    Usage,
    Paths,
    Models,
    Prompts,
    Themes,
    Of(fn(&State) -> Vec<Choice>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    pub text: String,
    pub about: String,
}

impl Choice {
    pub fn new(text: &str, about: &str) -> Self {
        Self { text: text.into(), about: about.into() }
    }
}

pub struct Group {
    pub title: &'static str,
    pub actions: &'static [Action],
}

pub static GROUPS: &[Group] = &[
    Group {
        title: "Conversation",
        actions: &[
            action("send [TEXT]", "Send; during a reply, queue", State::send).keys(&[("Enter", None)]),
            action("stop", "Close a dialog, or stop the reply", State::stop).keys(&[("Esc", None)]).anywhere(),
            action("retry", "Another answer, as a new branch", State::retry).keys(&[("Ctrl+R", None)]),
            action("branch -|+", "The previous or next version", State::branch)
                .keys(&[("Alt+P", Some("-")), ("Alt+N", Some("+"))]),
            action("continue", "Go on with the reply", State::continue_reply),
            action("edit [reply]", "Edit a message, as a new branch", State::edit).keys(&[("Alt+E", None)]),
            action("copy [code|N]", "Copy the reply, or a code block", State::copy).keys(&[("Alt+C", None)]),
            action("find [TEXT]", "Find in the conversation", State::find).keys(&[("F9", None), ("Alt+S", None)]),
            action("system [TEXT]", "Edit or set the system prompt", State::system).keys(&[("F2", None)]),
            action("save [PATH]", "Write a .md, .html, .txt or .json", State::save)
                .keys(&[("Ctrl+S", None)])
                .offers(Choices::Paths),
            action("new", "New conversation", State::new_conversation).keys(&[("Ctrl+N", None)]),
        ],
    },
    Group {
        title: "Writing",
        actions: &[
            action("attach PATH", "Attach a text file", State::attach).keys(&[("Alt+A", None)]).offers(Choices::Paths),
            action("detach [NAME]", "Remove an attached file", State::detach)
                .keys(&[("Alt+X", None)])
                .offers(Choices::Of(State::attached_names)),
            action("editor [system]", "Write in $VISUAL or $EDITOR", State::open_editor)
                .keys(&[("Ctrl+G", None)])
                .anywhere(),
            action("prompt [NAME]", "Choose a preset system prompt", State::choose_prompt).offers(Choices::Prompts),
            action("save-prompt NAME", "Keep the system prompt as a preset", State::save_prompt),
            action("newline", "New line, for a key of your own", State::new_line),
        ],
    },
    Group {
        title: "History",
        actions: &[
            action("history [WORDS]", "Search past conversations", State::browse_history).keys(&[("F4", None)]),
            action("resume [ID]", "Reopen a conversation", State::resume),
            action("rename [TITLE]", "Give this conversation a title", State::rename),
            action("private [off]", "Store nothing from here on", State::private),
        ],
    },
    Group {
        title: "Model",
        actions: &[
            action("model [MODEL]", "Choose a model", State::choose_model)
                .offers(Choices::Models)
                .keys(&[("F3", None)]),
            action("reload", "Read the model's files again", State::reload),
            action("remove MODEL", "Delete a model's files, shown first", State::remove_model).offers(Choices::Models),
            action("inspect", "Token view: logprobs and branching", State::inspect).keys(&[("Ctrl+T", None)]),
            action("temperature X", "Temperature, down or up by 0.05", State::temperature)
                .keys(&[("F5", Some("-")), ("F6", Some("+"))])
                .anywhere(),
            action("top-p X", "Top-p, down or up by 0.05", State::top_p)
                .keys(&[("F7", Some("-")), ("F8", Some("+"))])
                .anywhere(),
            action("top-k N", "Keep N tokens; 0 is off", State::top_k),
            action("min-p X", "Drop unlikely tokens; 0 is off", State::min_p),
            action("repeat-penalty X", "Discourage repeats; 1 is off", State::repeat_penalty),
            action("presence-penalty X", "Discourage used tokens; 0 is off", State::presence_penalty),
            action("frequency-penalty X", "Discourage by use count; 0 is off", State::frequency_penalty),
            action("seed [N]", "Fix the seed; alone, free it", State::seed),
            action("think [on|off]", "Have a reasoning model think first", State::think),
            action("preset [NAME]", "Choose a sampling preset", State::choose_preset).offers(Choices::Of(|state| {
                state.presets.iter().map(|preset| Choice::new(&preset.name, "")).collect()
            })),
            action("save-preset NAME", "Keep the sampling under a name", State::save_preset),
            action("save-defaults [model|all]", "Keep what you changed as defaults", State::save_defaults),
        ],
    },
    Group {
        title: "Screen",
        actions: &[
            action("focus [PART]", "Draft, panel or conversation", State::move_focus)
                .keys(&[("Tab", Some("+")), ("Shift+Tab", Some("-"))]),
            action("scroll up|down", "Scroll by a page", State::scroll)
                .keys(&[("PageUp", Some("up")), ("PageDown", Some("down"))]),
            action("start", "Go to the first message", State::start).keys(&[("Ctrl+Home", None)]),
            action("end", "Go to the end, and follow it", State::end).keys(&[("Ctrl+End", None)]),
            action("panel", "Fold or unfold the side panel", State::toggle_panel),
            action("thinking", "Open or fold the model's thinking", State::toggle_thinking).keys(&[("Ctrl+O", None)]),
            action("theme [NAME]", "Choose the colours", State::choose_theme).offers(Choices::Themes),
            action("mouse [on|off]", "Use the mouse, or leave it alone", State::toggle_mouse),
            action("redraw", "Draw the screen afresh", State::redraw).keys(&[("Ctrl+L", None)]).anywhere(),
            action("help", "This help", State::help).keys(&[("F1", None)]),
            action("palette", "Search these commands", State::palette).keys(&[("Ctrl+P", None)]),
            action("suspend", "Go to the shell; fg returns", State::suspend).keys(&[("Ctrl+Z", None)]).anywhere(),
            action("cancel", "Stop, else clear, else twice quits", State::cancel).keys(&[("Ctrl+C", None)]).anywhere(),
            action("quit", "Quit (the key, on an empty draft)", State::quit).keys(&[("Ctrl+D", None)]).on_empty_draft(),
        ],
    },
];

const fn action(usage: &'static str, help: &'static str, run: fn(&mut State, Option<&str>) -> Handled) -> Action {
    let mut space = 0;
    while space < usage.len() && usage.as_bytes()[space] != b' ' {
        space += 1;
    }
    let (command, argument) = usage.split_at(space);
    Action {
        command,
        argument: argument.trim_ascii(),
        help,
        bindings: &[],
        scope: KeyScope::Chat,
        choices: Choices::Usage,
        run,
    }
}

impl Action {
    const fn keys(self, bindings: &'static [Binding]) -> Self {
        Self { bindings, ..self }
    }

    const fn offers(self, choices: Choices) -> Self {
        Self { choices, ..self }
    }

    const fn anywhere(self) -> Self {
        Self { scope: KeyScope::Anywhere, ..self }
    }

    const fn on_empty_draft(self) -> Self {
        Self { scope: KeyScope::EmptyDraft, ..self }
    }

    /// Returns the usage, such as `/save [PATH]`.
    pub fn usage(&self) -> String {
        format!("/{} {}", self.command, self.argument).trim_end().into()
    }

    pub fn needs_argument(&self) -> bool {
        !self.argument.is_empty() && !self.argument.starts_with('[')
    }

    /// The words that its usage spells out.
    pub fn words(&self) -> impl Iterator<Item = &'static str> {
        self.argument.split(['[', '|', ']']).filter(|word| word.starts_with(char::is_lowercase))
    }

    /// Returns the keys, such as `F5/F6`, or an empty string.
    pub fn key_names(&self) -> String {
        keymap::keys_of(self).join("/")
    }
}

pub fn all() -> impl Iterator<Item = &'static Action> {
    GROUPS.iter().flat_map(|group| group.actions)
}

pub fn named(command: &str) -> Result<&'static Action, String> {
    let action = all().find(|action| action.command.eq_ignore_ascii_case(command));
    action.ok_or_else(|| {
        // A dropped file has left the draft by now, so a path here names something else.
        let cause = if command.contains('/') {
            format!("/{command} is not a file. For a folder, drop its files.")
        } else {
            format!("There is {}", unknown(command))
        };
        format!("{cause} Start with // to send it as text.")
    })
}

/// Says that there is no such command, and names the nearest.
pub fn unknown(command: &str) -> String {
    match nearest(command, all().map(|action| action.command)) {
        Some(meant) => format!("no command /{command}; did you mean /{meant}?"),
        None => format!("no command /{command}; /help lists them."),
    }
}

/// Returns how a hint should name a command: by its first key, or else as a slash command.
pub fn shortcut(command: &str) -> String {
    let key = named(command).ok().and_then(|action| keymap::keys_of(action).first().copied());
    key.map_or_else(|| format!("/{command}"), String::from)
}

/// As [`shortcut`], with all its keys.
pub fn shortcuts(command: &str) -> String {
    named(command).map(Action::key_names).ok().filter(|keys| !keys.is_empty()).unwrap_or_else(|| shortcut(command))
}

/// The name and argument of the command that a draft holds. Only a one-line draft can be a command.
pub fn parse(draft: &str) -> Option<(&str, Option<&str>)> {
    let line = draft.strip_prefix('/').filter(|line| !line.starts_with('/') && !line.contains('\n'))?;
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some((name, Some(argument.trim()).filter(|argument| !argument.is_empty())))
}

/// Parses an argument. Its error says what was expected.
pub type Parser<T> = fn(&str) -> Result<T, String>;

/// The value that a command was given, if any.
pub fn argument<T>(command: &str, given: Option<&str>, parse: Parser<T>) -> Result<Option<T>, String> {
    given.map(|text| parse(text).map_err(|expected| format!("/{command} {text}: {expected}"))).transpose()
}
