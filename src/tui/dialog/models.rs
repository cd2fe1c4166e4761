//! The model picker: the catalog and the local models, filtered by a query. The query itself can be opened as a path or
//! a repository.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{HEAD_ROWS, List, Row};
use super::{Dialog, Response};
use crate::files::{si, typed_path};
use crate::hub::{Listed, Owner, catalog};
use crate::service::RemoteId;
use crate::task::{Progress, Stage};
use crate::tui::input::Input;
use crate::tui::state::{Message, State};
use crate::tui::theme::Theme;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{fuzzy, parts, wrap};

const ROWS_PER_MODEL: usize = 3;
const BEST: &str = "★ Best for this machine · ";

pub struct ModelPicker {
    list: List<Choice>,
    models: Vec<Listed>,
    marks: Marks,
    has_moved: bool,
}

/// What the rows say beside the models' names.
#[derive(Default)]
struct Marks {
    /// Whether the disk has been searched yet. Until then, the models are the bare catalog.
    is_listed: bool,
    /// The id of the model in use.
    current: Option<String>,
    /// The name and progress of the model that is loading.
    loading: Option<(String, Option<Progress>)>,
}

enum Choice {
    /// A model, and the graphemes of its id that matched.
    Model(Listed, Vec<u32>),
    Typed(String),
}

impl ModelPicker {
    pub fn new() -> Self {
        Self { list: List::new(Vec::new(), None), models: Vec::new(), marks: Marks::default(), has_moved: false }
    }

    fn filter(&mut self) {
        let typed = self.list.query().trim();
        // A terminal quotes or escapes the path of a file that is dropped on it.
        let is_dropped = typed.contains(['"', '\'', '\\']) || typed.starts_with("file:");
        let typed = if is_dropped { typed_path(typed).to_string_lossy().into_owned() } else { typed.to_owned() };
        let found = fuzzy::rank(&typed, self.models.iter().map(|model| &model.id)).into_iter();
        let mut choices: Vec<_> = found.map(|at| Choice::Model(self.models[at.index].clone(), at.matched)).collect();
        if !typed.is_empty() {
            // A path or a repository that is typed in full must not lose to a model that happens to match it.
            let is_whole = typed.contains(['/', '\\']) && self.models.iter().all(|model| !model.id.starts_with(&typed));
            choices.insert(if is_whole { 0 } else { choices.len() }, Choice::Typed(typed));
        }
        self.list.set_items(choices);
    }

    fn removable(&self) -> Option<&Listed> {
        match self.list.selected() {
            Some(Choice::Model(model, _)) if !self.marks.is_current(model) && !is_remote(model) => Some(model),
            _ => None,
        }
    }
}

impl Marks {
    fn is_current(&self, model: &Listed) -> bool {
        self.current.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(&model.id))
    }

    fn status(&self, model: &Listed, theme: &Theme) -> Line<'static> {
        let loading = self.loading.as_ref().filter(|(name, _)| [&model.name, &model.id].contains(&name));
        let (place, style) = match loading {
            Some((_, Some(Progress { stage: Stage::Downloading, done, total }))) => {
                (format!("downloading {}%", done * 100 / total.max(&1)), theme.accent)
            }
            Some(_) => ("loading".into(), theme.accent),
            None if self.is_current(model) => ("in use".into(), theme.good),
            None if is_remote(model) => ("↗ remote".into(), theme.warning),
            None if model.too_large => ("too large".into(), theme.muted),
            None if model.path.is_some() => {
                let program = model.keeper.and_then(Owner::program);
                (program.map_or("on this machine".into(), |program| format!("in {program}")), theme.good)
            }
            None => (if self.is_listed { "download" } else { "" }.into(), theme.muted),
        };
        let size = if model.bytes > 0 { format!(" {:>8}", si(model.bytes)) } else { String::new() };
        vec![Span::styled(place, style), size.into()].into()
    }

    fn entry(&self, row: Row<Choice>, theme: &Theme) -> [Line<'static>; ROWS_PER_MODEL] {
        let style = if row.is_selected { theme.accent.bold() } else { Style::new().bold() };
        let is_best = matches!(row.item, Choice::Model(model, _) if model.best);
        let (heading, about) = match row.item {
            Choice::Typed(name) => (
                Line::styled(wrap::clip(&format!("Open {name}"), row.width), style),
                "A file, a folder, or an owner/repo[:TAG] on Hugging Face".into(),
            ),
            Choice::Model(model, matched) => {
                let (owner, name) = match RemoteId::parse(&model.id) {
                    Some(id) => ("", id.model.unwrap_or(id.endpoint)),
                    None => model.id.rsplit_once(['/', '\\']).unwrap_or(("", &model.id)),
                };
                let status = self.status(model, theme);
                let skipped = model.id.chars().count() - name.chars().count();
                let name =
                    fuzzy::highlight(name, skipped, matched, row.width.saturating_sub(status.width() + 1), style);
                let about = match model.about.as_str() {
                    about if owner.is_empty() || model.name != model.id => about.into(),
                    "" => format!("From {owner}"),
                    about => format!("{about}, from {owner}"),
                };
                (parts::spread(name, status, row.width), about)
            }
        };
        let mark = Span::styled(if is_best { BEST } else { "" }, theme.accent);
        let about = Span::styled(wrap::clip(&about, row.width.saturating_sub(mark.width())), theme.muted);
        [heading, vec![mark, about].into(), Line::default()]
    }
}

fn is_remote(model: &Listed) -> bool {
    RemoteId::parse(&model.id).is_some()
}

/// What there is to choose from, which includes a model that was opened by its path.
fn choices(state: &State) -> Vec<Listed> {
    let mut models = state.models.clone().unwrap_or_else(|| catalog::entries().iter().map(Listed::from).collect());
    // Of the downloads, the quick start and the best come first.
    let is_quick_start = |model: &Listed| model.id == catalog::quick_start().repository;
    models.sort_by_key(|model| model.path.is_none().then(|| (!is_quick_start(model), !model.best)));
    let remote = |id: String, host: &str| Listed {
        name: id.clone(),
        id,
        about: format!("Sends your messages to {host}"),
        ..Listed::default()
    };
    let in_use = state.remote().map(|it| RemoteId { endpoint: &it.endpoint, model: None });
    let others = state.endpoints.iter().filter(|(id, _)| RemoteId::parse(id) != in_use);
    let here = models.iter().take_while(|model| model.path.is_some()).count();
    models.splice(here..here, others.map(|(id, host)| remote(id.clone(), host)));
    if let Some(it) = state.remote() {
        let id = |model: &String| RemoteId { endpoint: &it.endpoint, model: Some(model) }.to_string();
        models.splice(..0, it.models.iter().map(|model| remote(id(model), &it.host)));
    }
    let current = state.model.as_ref().map(|current| &current.id);
    if let Some(id) = current.filter(|id| models.iter().all(|model| !model.id.eq_ignore_ascii_case(id))) {
        models.insert(0, Listed { name: id.clone(), id: id.clone(), ..Listed::default() });
    }
    models
}

impl Dialog for ModelPicker {
    fn observe(&mut self, state: &State) {
        self.marks = Marks {
            is_listed: state.models.is_some(),
            current: state.model.as_ref().map(|model| model.id.clone()),
            loading: state.loading.as_ref().map(|loading| (loading.model.clone(), loading.progress)),
        };
        let models = choices(state);
        if models != self.models {
            // The selection stays with its model when the list comes in and changes the order.
            let wanted = match self.list.selected() {
                _ if !self.has_moved => self.marks.current.clone().or(Some(catalog::quick_start().repository.clone())),
                Some(Choice::Model(model, _)) => Some(model.id.clone()),
                _ => None,
            };
            self.models = models;
            self.filter();
            self.list.select(|choice| match choice {
                Choice::Model(model, _) => wanted.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(&model.id)),
                Choice::Typed(_) => wanted.is_none(),
            });
        }
    }

    fn input(&mut self, input: &Input) -> Response {
        if self.list.input(input) {
            self.has_moved = true;
            self.filter();
            return Response::Taken;
        }
        let run = |command, name: &String| Response::Close(Some(Message::Run(command, Some(name.clone()))));
        let is_settled = |model| self.marks.is_current(model) && self.marks.loading.is_none();
        match (input.key(), self.list.selected()) {
            ("Enter", Some(Choice::Model(model, _))) if is_settled(model) => Response::Close(None),
            ("Enter", Some(Choice::Model(Listed { name, .. }, _) | Choice::Typed(name))) => run("model", name),
            // Delete gets here only if it had nothing to delete in the query.
            ("Delete", Some(Choice::Model(model, _))) if !is_remote(model) => run("remove", &model.name),
            _ => Response::Pass,
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let size = (super::inner_width(area, 84), HEAD_ROWS + ROWS_PER_MODEL * self.models.len());
        let inside = super::open(frame, area, "Choose a model", size, theme);
        let Self { list, marks, .. } = self;
        list.draw(frame, inside, "Filter, or type a path or an owner/repo", theme, |row| marks.entry(row, theme));
    }

    fn regions(&self) -> Regions {
        self.list.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let is_here = self.removable().map(|model| model.path.is_some());
        let is_ours = self.removable().is_some_and(|model| model.keeper == Some(Owner::HuggingFace));
        let open = ("Enter", if is_here == Some(false) && self.marks.is_listed { "download and open" } else { "open" });
        let remove = is_ours.then_some(("Delete", "remove"));
        [open, ("↑↓", "choose")].into_iter().chain(remove).chain([("Esc", "close")]).collect()
    }
}
