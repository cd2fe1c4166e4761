//! The system prompt, and its presets.

use crate::config::prompts::Prompt;
use crate::spelling::nearest;
use crate::tui::action::Handled;
use crate::tui::dialog::{PromptPicker, SystemEditor};
use crate::tui::state::{BackgroundTask, State, Tone};

impl State {
    pub fn choose_prompt(&mut self, name: Option<&str>) -> Handled {
        self.start_task(BackgroundTask::Prompts(name.map(String::from)));
        Ok(())
    }

    pub fn prompts_fetched(&mut self, name: Option<String>, prompts: Vec<Prompt>) -> Handled {
        let Some(name) = name else {
            self.dialogs.push(Box::new(PromptPicker::new(prompts)));
            return Ok(());
        };
        if let Some(prompt) = prompts.iter().find(|prompt| prompt.name.to_lowercase() == name.to_lowercase()) {
            return self.use_prompt(prompt.text.as_ref()?);
        }
        Err(match nearest(&name, prompts.iter().map(|prompt| &*prompt.name)) {
            Some(meant) => format!("No preset is named {name:?}; did you mean {meant}?"),
            None => format!("No preset is named {name:?}; /prompt alone lists them."),
        })
    }

    /// Applies a preset. If the system prompt's editor is open, the preset only replaces its text, and can be undone.
    pub fn use_prompt(&mut self, text: &str) -> Handled {
        match self.dialog_editor() {
            Some(editor) => editor.set_text(text),
            None => return self.system(Some(text)),
        }
        Ok(())
    }

    pub fn save_prompt(&mut self, name: Option<&str>) -> Handled {
        let name = name.ok_or("Give the preset a name, as in /save-prompt pirate.")?.into();
        let being_edited = self.dialog_editor().map(|editor| editor.text().to_owned());
        let text = being_edited.unwrap_or_else(|| self.conversation.system.clone());
        if text.trim().is_empty() {
            return Err("The system prompt is empty, so there is nothing to save.".into());
        }
        self.start_task(BackgroundTask::SavePrompt { name, text, replace: false });
        Ok(())
    }

    pub fn system(&mut self, text: Option<&str>) -> Handled {
        let Some(text) = text else {
            self.dialogs.push(Box::new(SystemEditor::new(&self.conversation.system)));
            return Ok(());
        };
        self.conversation.system = if text.trim().is_empty() { String::new() } else { text.into() };
        self.measure();
        let (tone, text) = match &self.model {
            Some(model) if !model.chats => (Tone::Plain, "This model only continues text, and sees no system prompt."),
            _ if self.conversation.system.is_empty() => {
                (Tone::Success, "The next reply has no system prompt of yours.")
            }
            _ => (Tone::Success, "The system prompt applies from the next reply."),
        };
        self.notify(tone, text);
        Ok(())
    }
}
