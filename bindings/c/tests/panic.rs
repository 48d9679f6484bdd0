//! No input makes the library panic, so the guard around every exported call is tested by itself.

use std::ffi::CStr;

#[allow(dead_code, reason = "the C tests see to the rest")]
#[path = "../src/status.rs"]
mod status;

fn message() -> String {
    // SAFETY: It ends in a zero, and is copied before another call can fail.
    unsafe { CStr::from_ptr(status::cholla_error_message()) }.to_str().unwrap().into()
}

#[test]
fn a_panic_becomes_a_status_and_a_message() {
    status::call(|| Err(cholla::Error::MissingDiagonal { row: 7 }));
    assert_eq!(status::cholla_error_row(), 7);
    assert_eq!(status::call(|| panic!("no such panel")), status::CHOLLA_INTERNAL_ERROR);
    assert_eq!(message(), "a bug in cholla: no such panel");
    assert_eq!(status::cholla_error_row(), -1);
    assert_eq!(status::call(|| std::panic::panic_any(1)), status::CHOLLA_INTERNAL_ERROR);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    status::call(|| panic!("x{}", "é".repeat(2000)));
    assert!(message().len() > 1000 && message().ends_with('é'));
}
