//! The fuzz targets. Each takes any bytes, panics if cholla gets them wrong, and says whether cholla
//! accepted them. The product tests include this file, and run each target on seeded mutations.

mod arrays;
mod model;
mod numpy;
mod saved;
mod text;

pub use arrays::arrays;
pub use numpy::numpy;
pub use saved::saved;
pub use text::{archive, columns, matrix, rows};
