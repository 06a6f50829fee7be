//! Command output: lines, tables and JSON. Color is used on a terminal only.

mod print;
mod style;
mod table;

pub(crate) use print::{clear_screen, print_error, print_json, print_line, print_warning};
pub(crate) use sealpoint_client::text::format_sentence;
pub(crate) use style::{BOLD, DIM, FAILURE, SUCCESS, WARNING, get_status_style};
pub(crate) use table::{Table, print_list};
