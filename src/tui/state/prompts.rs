//! Presets for the system prompt.

use super::{Chore, State};
use crate::config::prompts::Prompt;
use crate::spelling::nearest;
use crate::tui::action::Handled;
use crate::tui::dialog::PromptPicker;

impl State {
    pub fn choose_prompt(&mut self, name: Option<&str>) -> Handled {
        self.begin_chore(Chore::Prompts(name.map(String::from)));
        Ok(())
    }

    pub(super) fn prompts_fetched(&mut self, name: Option<String>, prompts: Vec<Prompt>) -> Handled {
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

    /// In the prompt's editor a preset is a starting point, and undo takes it back.
    pub(super) fn use_prompt(&mut self, text: &str) -> Handled {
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
        self.begin_chore(Chore::SavePrompt { name, text, replace: false });
        Ok(())
    }
}
