//! The HTML page and JUnit.
//!
//! The ignored tests need `chromedriver` and `chromium` on the path, and Python's `junitparser`.
#![cfg(all(feature = "html", feature = "junit"))]

mod browser;
mod by_step;
mod evidence;
mod families;
mod in_browser;
mod junit;
mod junit_suites;
mod junit_systems;
mod junitparser;
mod live;
mod navigation;
mod odd;
mod page;
mod runs;
mod scenes;
mod search;
mod suites;
mod view;
