//! No text makes the SQL or pipeline parser panic, nor the printing of its error.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = tine_planner::parse("script", text, &Default::default()).map_err(|error| error.to_string());
});
