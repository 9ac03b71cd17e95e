//! The system under test: a small controller for node pools. Its suite is in `tests/e2e`.

pub mod controller;
mod resources;

pub use resources::*;
