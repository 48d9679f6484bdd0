#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = cholla_fuzz::numpy(input);
});
