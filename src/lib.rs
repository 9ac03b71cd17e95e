//! An async step engine for test harnesses.
