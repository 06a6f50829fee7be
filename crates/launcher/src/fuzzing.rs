//! Fuzzing entry points for the parsers that read a sandboxed client's bytes.

use crate::capture::{greeting::Greeting, parse_query};

pub fn fuzz_capture(input: &[u8]) {
    let _ = Greeting::parse(input);
    let _ = parse_query(input);
}
