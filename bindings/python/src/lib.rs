//! The extension module `cholla._native`.
