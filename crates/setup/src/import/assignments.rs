//! Parses `NAME=value` lines, as in `.env` files and AWS credentials.
//!
//! The dotenv libraries are unsuitable: they expand `$NAME` from this process and stop at an invalid line.

use sealpoint_credentials::presets;

use super::findings::Findings;

/// The assignments of one `[section]` or one MCP server.
#[derive(Default)]
pub(super) struct AssignmentGroup {
    pub(super) name: Option<String>,
    pub(super) assignments: Vec<Assignment>,
}

pub(super) struct Assignment {
    pub(super) name: String,
    pub(super) value: String,
    /// Such as `line 3`.
    pub(super) position: String,
    /// Single-quoted, so no parser expands or unescapes the value.
    pub(super) is_literal: bool,
    /// False for an option or an AWS profile's field.
    pub(super) is_variable: bool,
}

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];
/// A quoted value with more lines is treated as an unclosed quote.
const MAX_VALUE_LINES: usize = 200;

pub(super) fn parse_assignments(text: &str, findings: &mut Findings) -> Vec<AssignmentGroup> {
    let lines: Vec<_> = split_lines(text).collect();
    let (mut groups, mut group, mut index) = (Vec::new(), AssignmentGroup::default(), 0);
    while let Some(&line) = lines.get(index) {
        index += 1;
        let position = format!("line {index}");
        if line.is_empty() || is_comment(line) {
            if let Some(preset) = presets::scan_for_token(line) {
                findings.skip(position, format!("a comment holds a key for {}: delete it", preset.name));
            }
        } else if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let name = trim(trim(section).trim_start_matches("profile ")).trim_matches('"');
            groups.push(std::mem::replace(
                &mut group,
                AssignmentGroup { name: Some(name.into()), ..AssignmentGroup::default() },
            ));
        } else if let Some((name, rest)) = split_assignment(line) {
            let Some((value, extra_line_count)) = parse_value(rest, &lines[index..]) else {
                findings.skip(position, "it has an unclosed quote");
                continue;
            };
            index += extra_line_count;
            let (is_literal, is_variable) = (rest.starts_with('\''), group.name.is_none());
            group.assignments.push(Assignment {
                name: name.into(),
                value,
                position,
                is_literal,
                is_variable,
            });
        } else {
            findings.skip(position, "it is not NAME=value");
        }
    }
    groups.push(group);
    groups
}

/// Splits at LF, CRLF or CR and trims each line.
pub(super) fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')).map(trim)
}

pub(super) fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';']) || line.starts_with("//")
}

pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Trims whitespace and the invisible characters common in pasted text.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}\u{1a}".contains(c))
}

fn split_assignment(line: &str) -> Option<(&str, &str)> {
    let (before, rest) = line.split_once(['=', ':'])?;
    let name = match before.split_whitespace().collect::<Vec<_>>()[..] {
        [name] => name,
        [word, name] if ["export", "set"].iter().any(|known| word.eq_ignore_ascii_case(known)) => name,
        _ => return None,
    };
    is_name(name).then(|| (name, trim(rest)))
}

/// Returns the value and the number of `following` lines that it spans.
fn parse_value(rest: &str, following: &[&str]) -> Option<(String, usize)> {
    let Some((inside, close)) =
        QUOTES.iter().find_map(|&(open, close)| Some((rest.strip_prefix(open)?, close)))
    else {
        let comment = rest
            .match_indices('#')
            .find(|(position, _)| *position == 0 || rest[..*position].ends_with(char::is_whitespace));
        let unquoted = comment.map_or(rest, |(position, _)| &rest[..position]);
        return Some((trim(trim(unquoted).trim_end_matches(';')).into(), 0));
    };
    let mut value = String::new();
    for (count, line) in [&inside].into_iter().chain(following).take(MAX_VALUE_LINES).enumerate() {
        match line
            .match_indices(close)
            .find(|(position, _)| close != '"' || !line[..*position].ends_with('\\'))
        {
            Some((position, _)) => {
                let after = trim(&line[position + close.len_utf8()..]);
                let ends_here = after.is_empty() || after.starts_with(['#', ';']);
                return ends_here.then(|| (trim(&(value + &line[..position])).into(), count));
            }
            None => value.extend([line, "\n"]),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_pairs(text: &str) -> (Vec<String>, Vec<String>) {
        let mut findings = Findings::default();
        let assignments =
            parse_assignments(text, &mut findings).into_iter().flat_map(|group| group.assignments);
        let pairs =
            assignments.map(|assignment| format!("{}={}", assignment.name, assignment.value)).collect();
        (pairs, findings.skipped.into_iter().map(|skipped| skipped.location).collect())
    }

    #[test]
    fn syntax_variants_parse_to_same_value() {
        for text in ["A=b=", " export\tA = 'b=' # c\r\n", "A=\"b=\";", "A: b=\r", "A=“b=”", "A=b=\u{a0}# c"]
        {
            assert_eq!(parse_pairs(text), (vec!["A=b=".into()], vec![]), "{text}");
        }
    }

    #[test]
    fn unclosed_quote_skips_only_its_line() {
        assert_eq!(
            parse_pairs("A=\"x\nB=1\nC=\"2\""),
            (vec!["B=1".into(), "C=2".into()], vec!["line 1".into()])
        );
        assert_eq!(parse_pairs("A=\"x\nB=1\"\nC=2").0, ["A=x\nB=1", "C=2"]);
    }
}
