//! libFuzzer entry point for the target named by `SP_FUZZ_TARGET`. `scripts/fuzz` builds and runs it.
#![no_main]

use std::{env, sync::LazyLock};

use sealpoint_fuzz::{FuzzTarget, TARGETS};

static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let target_name = env::var("SP_FUZZ_TARGET").expect("SP_FUZZ_TARGET is set");
    TARGETS.iter().find(|(name, _)| *name == target_name).expect("SP_FUZZ_TARGET names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
