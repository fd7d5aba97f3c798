//! No bytes make the reader of runs panic or hang, even with their checksums ignored.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = tine_state::read_as_run(bytes);
});
