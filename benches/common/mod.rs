//! What the benchmarks share: the work, three ways to run it, and the means to time them.

#![allow(dead_code, reason = "each benchmark uses a part of this module")]

pub mod by_hand;
pub mod child;
pub mod contender;
pub mod engine;
pub mod ratios;
pub mod step;
pub mod table;
pub mod workload;
