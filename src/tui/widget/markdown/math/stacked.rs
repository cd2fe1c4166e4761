//! A display formula on several rows, with stacked fractions, limits, tall delimiters and tables.

use unicode_segmentation::UnicodeSegmentation;

use super::inline::{STROKE, inline, tight, with_each};
use super::picture::Picture;
use super::scripts::{lowered, raised, root_sign};
use super::spacing::{Item, is_operand, spaced};
use crate::chat::markup::math::{Accent, Alignment, Class, Limits, Node, Table, TableKind};
use crate::tui::widget::wrap;

/// With the width, this bounds the cells of a picture, which could else grow as the square of the formula's length.
const MAX_HEIGHT: usize = 256;
const MAX_WIDTH: usize = 400;
/// The indent of the continuation lines of a formula that had to be broken.
const INDENT: usize = 2;

/// The rows of a formula. One that is too wide is broken before its signs, and is `None` if that does not help.
pub fn stacked(node: &Node, width: usize) -> Option<Vec<String>> {
    let canvas = Canvas { width: width.min(MAX_WIDTH) };
    let picture = canvas.draw(node).or_else(|| canvas.broken(node))?;
    let rows: Vec<String> = picture.rows.iter().map(|row| row.trim_end().into()).collect();
    // Characters that join their neighbours can make a row wider than its parts.
    rows.iter().all(|row| wrap::width(row) <= width).then_some(rows)
}

/// Draws only what fits.
struct Canvas {
    width: usize,
}

/// One node of a row.
struct Part {
    picture: Picture,
    gap: usize,
    class: Class,
}

impl Canvas {
    fn draw(&self, node: &Node) -> Option<Picture> {
        let picture = match node {
            Node::Symbol(..) | Node::Space(_) => Picture::text(&inline(node)),
            Node::Row(nodes) => self.joined(&self.parts(nodes)?)?,
            Node::Fraction { numerator, denominator, has_bar } => {
                let above = self.draw(numerator)?;
                let below = self.draw(denominator)?;
                let width = above.width.max(below.width);
                let bar = if *has_bar { Picture::text(&"─".repeat(width + 2)) } else { Picture::blank(width) };
                bar.between(Some(above), Some(below), Alignment::Center)
            }
            Node::Root { radicand, index } => self.root(radicand, index.as_deref())?,
            Node::Scripts { base, .. } => self.scripts(self.draw(base)?, node)?,
            Node::Accent(base, accent) => accented(self.draw(base)?, accent, node),
            Node::Fenced { open, body, close, .. } => {
                let inside = self.draw(body)?;
                let is_padded = matches!(**body, Node::Table(_)) && inside.height() > 1;
                let padding = |delimiter: &str| Picture::blank((is_padded && !delimiter.is_empty()).into());
                let left = inside.delimiter(open);
                let right = inside.delimiter(close);
                Picture::beside(&[left, padding(open), inside, padding(close), right])
            }
            Node::Table(table) => self.table(table)?,
            Node::Boxed(body) => boxed(self.draw(body)?),
            Node::Cancelled(body) => {
                let mut picture = self.draw(body)?;
                for row in &mut picture.rows {
                    *row = with_each(row, STROKE);
                }
                picture
            }
        };
        self.fitting(picture)
    }

    fn fitting(&self, picture: Picture) -> Option<Picture> {
        (picture.width <= self.width && picture.height() <= MAX_HEIGHT).then_some(picture)
    }

    fn parts(&self, nodes: &[Node]) -> Option<Vec<Part>> {
        let items = spaced(nodes);
        let mut parts: Vec<Part> = Vec::new();
        for item in &items {
            let picture = self.draw(item.node)?;
            let previous = parts.len().checked_sub(1).map(|index| &items[index]);
            let needs_gap = previous.is_some_and(|previous| would_touch(previous, item, &picture));
            parts.push(Part { picture, gap: item.gap.max(needs_gap.into()), class: item.class });
        }
        // A bar such as `\Big|` takes its height from the rest of the row.
        let baseline = parts.iter().map(|part| part.picture.baseline).max().unwrap_or(0);
        let depth = parts.iter().map(|part| part.picture.depth()).max().unwrap_or(0);
        let extent = Picture::column(std::iter::repeat_n(' ', baseline + 1 + depth), baseline);
        for (item, part) in items.iter().zip(&mut parts).filter(|(item, _)| item.class == Class::Tall) {
            part.picture = match item.node {
                Node::Scripts { base, .. } => self.scripts(extent.delimiter(&inline(base)), item.node)?,
                bar => extent.delimiter(&inline(bar)),
            };
        }
        Some(parts)
    }

    fn joined(&self, parts: &[Part]) -> Option<Picture> {
        let pictures = parts.iter().flat_map(|part| [Picture::blank(part.gap), part.picture.clone()]);
        (width_of(parts) <= self.width).then(|| Picture::beside(&pictures.collect::<Vec<_>>()))
    }

    /// Draws each equation separately, broken over as many lines as it needs.
    fn broken(&self, node: &Node) -> Option<Picture> {
        let equations = match node {
            Node::Table(Table { kind: TableKind::Aligned | TableKind::Gathered, rows, .. }) => {
                rows.iter().map(|cells| run_together(cells)).collect()
            }
            Node::Boxed(body) => return Some(boxed(Self { width: self.width.checked_sub(4)? }.broken(body)?)),
            node => vec![node.items().to_vec()],
        };
        let mut lines = Vec::new();
        for equation in equations {
            let mut parts = self.parts(&equation)?;
            let mut start = 0;
            while start < parts.len() {
                let length = self.first_line(&parts[start..])?;
                lines.push(self.joined(&parts[start..start + length])?);
                start += length;
                if let Some(next) = parts.get_mut(start) {
                    next.gap = INDENT;
                }
            }
        }
        let is_spread = lines.iter().any(|line| line.height() > 1);
        self.fitting(lines_of(lines, is_spread))
    }

    /// How many parts go on a line. It ends before a relation or a wide space if it can, and else before a sign.
    fn first_line(&self, parts: &[Part]) -> Option<usize> {
        let mut used = 0;
        let is_too_wide = |part: &Part| {
            used += part.gap + part.picture.width;
            used > self.width
        };
        let Some(fitting) = parts.iter().position(is_too_wide) else { return Some(parts.len()) };
        let last = |is_break: fn(&Part) -> bool| (1..=fitting).rfind(|&index| is_break(&parts[index]));
        last(|part| part.class == Class::Relation || part.gap > 1)
            .filter(|&index| width_of(&parts[..index]) > self.width / 3)
            .or_else(|| last(|part| matches!(part.class, Class::Binary | Class::Relation)))
            .or_else(|| last(|part| part.gap > 0))
    }

    fn root(&self, radicand: &Node, index: Option<&Node>) -> Option<Picture> {
        let body = self.draw(radicand)?;
        let index = index.map(tight).unwrap_or_default();
        if body.height() == 1 {
            let is_plain = matches!(radicand, Node::Symbol(..) | Node::Fenced { .. }) || body.width == 0;
            let bar = (!is_plain).then(|| Picture::text(&"_".repeat(body.width)));
            return Some(Picture::beside(&[
                Picture::text(&root_sign(&index)),
                body.between(bar, None, Alignment::Left),
            ]));
        }
        let bar = Picture::text(&format!("┌{}", "─".repeat(body.width)));
        let index = Picture::text(&raised(&index).unwrap_or_else(|| format!("[{index}]")));
        let hook = Picture::column(std::iter::repeat_n(' ', body.height() - 1).chain(['╲']), body.baseline);
        let inside = Picture::beside(&[body.delimiter("|"), body]);
        Some(Picture::beside(&[index, hook, inside.between(Some(bar), None, Alignment::Left)]))
    }

    /// Adds the scripts of `node` to the picture of its base.
    fn scripts(&self, base: Picture, node: &Node) -> Option<Picture> {
        let Node::Scripts { base: base_node, sub, sup, limits } = node else { return Some(base) };
        let sub = sub.as_deref().map(script_lines);
        let sup = sup.as_deref().map(script_lines);
        let picture = |lines: &Vec<String>| {
            Picture::stack(lines.iter().map(|line| Picture::text(line)).collect(), 0, Alignment::Center)
        };
        let below = sub.as_ref().map(picture);
        let above = sup.as_ref().map(picture);
        let is_integral = matches!(&**base_node, Node::Symbol(sign, _) if sign == "∫");
        if *limits != Limits::Never {
            return Some(base.between(above, below, Alignment::Center));
        }
        let small = |lines: &Option<Vec<String>>, shrink: fn(&str) -> Option<String>| match lines {
            Some(lines) => shrink(&lines.join(",")),
            None => Some(String::new()),
        };
        let base = if is_integral { Picture::column("⌠⎮⌡".chars(), 1) } else { base };
        let is_operator = matches!(base_node.class(), Class::LargeOperator | Class::Tall);
        if let (Some(sub), Some(sup), false) = (small(&sub, lowered), small(&sup, raised), is_operator) {
            if base.height() == 1 {
                return Some(Picture::beside(&[base, Picture::text(&(sub + &sup))]));
            }
            if below.is_none() {
                let baseline = base.baseline;
                let tops_level = Picture::beside(&[Picture { baseline: 0, ..base }, Picture::text(&sup)]);
                return Some(Picture { baseline, ..tops_level });
            }
        }
        // The scripts take the corners of a tall base, and else the rows above and below it.
        let baseline = base.baseline.saturating_sub(1);
        let height = baseline + 1 + base.depth().saturating_sub(1);
        let middle = Picture::column(std::iter::repeat_n(' ', height), baseline);
        self.fitting(Picture::beside(&[base, middle.between(above, below, Alignment::Left)]))
    }

    fn table(&self, table: &Table) -> Option<Picture> {
        let mut rows = Vec::new();
        let mut widths = vec![0; table.columns()];
        for cells in &table.rows {
            let pictures = cells.iter().map(|cell| self.draw(cell)).collect::<Option<Vec<_>>>()?;
            for (width, picture) in widths.iter_mut().zip(&pictures) {
                *width = picture.width.max(*width);
            }
            rows.push(pictures);
        }
        if widths.iter().sum::<usize>() > self.width {
            return None;
        }
        let is_tall = rows.iter().flatten().any(|cell| cell.height() > 1);
        // A brace needs a middle row for its point.
        let is_spread = is_tall || (table.kind == TableKind::Cases && rows.len() == 2);
        let blank = table_row(table, Vec::new(), &widths);
        let rule = Picture::text(&blank.rows[0].replace(' ', "─").replace('│', "┼"));
        let mut lines = Vec::new();
        for (index, cells) in rows.into_iter().enumerate() {
            if table.row_rules.contains(&index) {
                lines.push(rule.clone());
            } else if is_spread && index > 0 {
                lines.push(blank.clone());
            }
            lines.push(table_row(table, cells, &widths));
        }
        lines.extend(table.row_rules.contains(&table.rows.len()).then_some(rule));
        Some(lines_of(lines, false))
    }
}

/// Whether two neighbours need a space that TeX does not give them, because their lines would run together.
fn would_touch(left: &Item, right: &Item, right_picture: &Picture) -> bool {
    let has_bar = |node: &Node| matches!(node, Node::Fraction { .. } | Node::Root { .. });
    let is_operand = is_operand(right.class) && !matches!(right.node, Node::Symbol(text, _) if text == ".");
    let starts_with_line = match right.node {
        Node::Root { index: Some(_), .. } => true,
        Node::Fenced { body, .. } => matches!(**body, Node::Table(_)),
        node => has_bar(node) && right_picture.height() > 1,
    };
    (has_bar(left.node) && is_operand) || (starts_with_line && left.class != Class::Open)
}

fn width_of(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.gap + part.picture.width).sum()
}

/// The cells of a row of aligned equations, as one row.
fn run_together(cells: &[Node]) -> Vec<Node> {
    let mut nodes = Vec::new();
    for (column, cell) in cells.iter().enumerate() {
        nodes.extend((column > 0 && column % 2 == 0).then_some(Node::Space(1.0)));
        nodes.extend_from_slice(cell.items());
    }
    nodes
}

/// One below another, with the baseline in the middle.
fn lines_of(lines: Vec<Picture>, is_spread: bool) -> Picture {
    if lines.len() <= 1 {
        return Picture::beside(&lines);
    }
    let gap = is_spread.then(|| Picture::blank(0));
    let lines = lines.into_iter().flat_map(|line| [gap.clone(), Some(line)]).skip(1).flatten();
    let picture = Picture::stack(lines.collect(), 0, Alignment::Left);
    Picture { baseline: (picture.height() - 1) / 2, ..picture }
}

fn table_row(table: &Table, mut cells: Vec<Picture>, widths: &[usize]) -> Picture {
    cells.resize(widths.len(), Picture::blank(0));
    let extent = Picture::beside(&cells);
    let bar = Picture::column(std::iter::repeat_n('│', extent.height()), extent.baseline);
    let mut parts = Vec::new();
    for (column, cell) in cells.into_iter().enumerate() {
        if table.column_rules.contains(&column) {
            parts.extend([Picture::blank(column.min(1)), bar.clone(), Picture::blank(1)]);
        } else if column > 0 && (table.kind != TableKind::Aligned || column % 2 == 0) {
            parts.push(Picture::blank(2));
        }
        parts.push(cell.widened(widths[column], table.alignment(column)));
    }
    if table.column_rules.contains(&widths.len()) {
        parts.extend([Picture::blank(1), bar]);
    }
    Picture::beside(&parts)
}

/// A script is drawn on one line, or for `\substack` on one for each of its rows.
fn script_lines(node: &Node) -> Vec<String> {
    match node {
        Node::Table(table) => table.rows.iter().map(|cells| tight(&Node::Row(run_together(cells)))).collect(),
        node => vec![tight(node)],
    }
}

/// `node` is the accent with its base.
fn accented(base: Picture, accent: &Accent, node: &Node) -> Picture {
    let is_letter = base.height() == 1 && base.rows[0].graphemes(true).count() <= 1;
    if is_letter && accent.combining.is_some() {
        return Picture::text(&inline(node));
    }
    let line = |length: usize| "─".repeat(length);
    let inner = base.width.saturating_sub(3);
    let mark = match accent.mark {
        '¯' | '‾' => "_".repeat(base.width),
        '_' => "‾".repeat(base.width),
        '→' => format!("{}→", line(base.width.saturating_sub(1))),
        '←' => format!("←{}", line(base.width.saturating_sub(1))),
        '↔' => format!("←{}→", line(base.width.saturating_sub(2))),
        '⏞' => format!("╭{}┴{}╮", line(inner / 2), line(inner - inner / 2)),
        '⏟' => format!("╰{}┬{}╯", line(inner / 2), line(inner - inner / 2)),
        mark => mark.into(),
    };
    let mark = Some(Picture::text(&mark));
    if accent.is_under {
        base.between(None, mark, Alignment::Center)
    } else {
        base.between(mark, None, Alignment::Center)
    }
}

fn boxed(body: Picture) -> Picture {
    let line = "─".repeat(body.width + 2);
    let rows = body.rows.iter().map(|row| format!("│ {row} │")).collect();
    let sides = Picture { rows, width: body.width + 4, baseline: body.baseline };
    sides.between(Some(Picture::text(&format!("┌{line}┐"))), Some(Picture::text(&format!("└{line}┘"))), Alignment::Left)
}
