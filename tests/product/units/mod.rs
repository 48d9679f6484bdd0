//! Problems with rows in any units, penalties, floating parts and weak supports. Each result is
//! right or refused, and each well-posed problem is solved.

mod factors;
mod methods;
pub mod network;
mod singular;
