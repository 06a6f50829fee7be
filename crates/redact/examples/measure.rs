//! Prints the redactor's build time, size and throughput for several numbers of keys.

use std::{hint::black_box, time::Instant};

use bytes::Bytes;
use data_encoding::{BASE64, BASE64URL_NOPAD};
use sealpoint_redact::{Redactor, StreamRedactor};

const INPUT_BYTES: usize = 16 << 20;

fn main() {
    let mut state = 1_u64;
    let mut generate_bytes = |len: usize| -> Vec<u8> {
        let mut next_byte = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 56) as u8
        };
        (0..len).map(|_| next_byte()).collect()
    };
    let binary = generate_bytes(INPUT_BYTES);
    let format_line = |data: &[u8]| format!("{{\"kind\": \"row\", \"data\": \"{}\"}}\n", BASE64.encode(data));
    let lines: String = binary[..INPUT_BYTES / 2].chunks(48).map(format_line).collect();
    let inputs = [
        ("binary", Bytes::from(binary)),
        ("JSON lines", lines.into()),
        ("zeros", vec![0; INPUT_BYTES].into()),
    ];
    for key_count in [1, 100, 10_000] {
        let keys: Vec<_> = (0..=key_count)
            .map(|_| format!("sk-live-{}", BASE64URL_NOPAD.encode(&generate_bytes(36))))
            .collect();
        let (mut redactor, started_at) = (Redactor::default(), Instant::now());
        redactor.add_secrets(keys[1..].iter().map(String::as_str));
        let (build_time, started_at) = (started_at.elapsed(), Instant::now());
        redactor.add_secrets([keys[0].as_str()]);
        let (addition_time, kibibytes) = (started_at.elapsed(), redactor.get_heap_size() >> 10);
        println!(
            "{key_count} keys: built in {build_time:.1?}, {kibibytes} KiB, one more in {addition_time:.1?}"
        );
        for (name, input) in &inputs {
            let measure_once = |_| {
                let (mut stream, started_at) = (StreamRedactor::default(), Instant::now());
                for chunk in input.chunks(64 << 10) {
                    black_box(stream.push(&redactor, input.slice_ref(chunk)));
                }
                input.len() as f64 / started_at.elapsed().as_secs_f64() / 1e9
            };
            println!("  {name}: {:.2} GB/s", (0..5).map(measure_once).fold(0.0, f64::max));
        }
    }
}
