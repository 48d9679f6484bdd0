//! The manual says what the product does: its code runs, its links lead somewhere, and its worked example is real.

mod blocks;
mod links;
mod page;
mod picture;
mod walk;
