//! Borderless tables. On a terminal, cells wrap to fit its width; otherwise each row is one line.

use std::io::{IsTerminal, stdout};

use comfy_table::{ColumnConstraint, ContentArrangement, Width, presets::NOTHING};
use sealpoint_client::text::escape_control_chars;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{
    print::{print_json, print_line},
    style::{DIM, get_status_style},
};

/// Limits padding in piped output, so that one long value does not widen every row.
const MAX_PADDED_WIDTH: usize = 60;
/// The length of an ID, which must not wrap.
const MIN_WRAP_WIDTH: usize = 10;
const COLUMN_GAP: &str = "  ";

pub(crate) struct Table<const N: usize> {
    headings: [&'static str; N],
    has_printed_headings: bool,
    /// The widest cell of each column so far, which aligns later batches with earlier ones.
    content_widths: [usize; N],
    terminal_width: Option<u16>,
}

/// Prints `items` as JSON lines or as a table. An empty table is replaced by `empty_message`.
pub(crate) fn print_list<T: Serialize, const N: usize>(
    as_json: bool,
    items: &[T],
    headings: [&'static str; N],
    format_row: impl Fn(&T) -> [String; N],
    empty_message: &str,
) {
    match items {
        _ if as_json => items.iter().for_each(print_json),
        [] => print_line(empty_message),
        _ => Table::new(headings).print(items.iter().map(format_row)),
    }
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(headings: [&'static str; N]) -> Self {
        let size = stdout().is_terminal().then(crossterm::terminal::window_size).and_then(Result::ok);
        let terminal_width = size.map(|size| size.columns).filter(|columns| *columns > 0);
        Self { headings, has_printed_headings: false, content_widths: headings.map(str::len), terminal_width }
    }

    /// Prints a batch of rows. The first non-empty batch includes the headings.
    pub(crate) fn print(&mut self, rows: impl IntoIterator<Item = [String; N]>) {
        let includes_headings = !self.has_printed_headings;
        for (index, line) in self.render_lines(rows).iter().enumerate() {
            let is_heading = includes_headings && index == 0;
            print_line(&if is_heading { format!("{DIM}{line}{DIM:#}") } else { colorize_statuses(line) });
        }
    }

    fn render_lines(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
        let mut rows: Vec<_> =
            rows.into_iter().map(|row| row.map(|cell| escape_control_chars(&cell))).collect();
        if !rows.is_empty() && !std::mem::replace(&mut self.has_printed_headings, true) {
            rows.insert(0, self.headings.map(String::from));
        }
        for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.content_widths[column] = self.content_widths[column].max(cell.width());
        }
        // Piped rows are laid out one at a time, so that a long cell widens only its own row.
        let batch_size = if self.terminal_width.is_some() { usize::MAX } else { 1 };
        rows.chunks(batch_size).flat_map(|batch| self.lay_out_rows(batch)).collect()
    }

    fn lay_out_rows(&self, rows: &[[String; N]]) -> Vec<String> {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).add_rows(rows);
        let total_width = self.content_widths.iter().sum::<usize>() + COLUMN_GAP.len() * (N - 1);
        let wrap_width = self.terminal_width.filter(|width| total_width > usize::from(*width));
        if let Some(width) = wrap_width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            let padding = if index + 1 < N { COLUMN_GAP.len() as u16 } else { 0 };
            let reserved_width = match (wrap_width, self.terminal_width) {
                (Some(_), _) => MIN_WRAP_WIDTH.max(self.headings[index].len()),
                (None, Some(width)) => width.into(),
                (None, None) => MAX_PADDED_WIDTH,
            };
            let min_width = Width::Fixed(self.content_widths[index].min(reserved_width) as u16 + padding);
            column.set_padding((0, padding)).set_constraint(ColumnConstraint::LowerBoundary(min_width));
        }
        table.lines().map(|line| line.trim_end().to_owned()).collect()
    }
}

/// Styles are applied after layout, because the layout would count escape sequences as text.
fn colorize_statuses(line: &str) -> String {
    let colorize = |cell: &str| {
        let style = get_status_style(cell.trim());
        format!("{style}{cell}{style:#}")
    };
    line.split(COLUMN_GAP).map(colorize).collect::<Vec<_>>().join(COLUMN_GAP)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(terminal_width: Option<u16>, rows: &[[&str; 2]]) -> Vec<String> {
        let mut table = Table { terminal_width, ..Table::new(["ID", "TARGET"]) };
        table.render_lines(rows.iter().map(|row| row.map(String::from)))
    }

    #[test]
    fn piped_rows_are_aligned_and_never_wrapped() {
        let long_value = "x".repeat(100);
        let lines = render(None, &[["a", "b"], [&long_value, "c"]]);
        assert_eq!(lines, [format!("{:62}TARGET", "ID"), format!("{:62}b", "a"), format!("{long_value}  c")]);
    }

    #[test]
    fn terminal_rows_wrap_without_splitting_ids() {
        let lines = render(Some(24), &[["0123456789", &"x".repeat(20)]]);
        assert_eq!(lines, ["ID          TARGET", "0123456789  xxxxxxxxxxxx", "            xxxxxxxx"]);
    }
}
