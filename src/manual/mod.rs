//! The pages of the manual. This module has no code, and exists only in the documentation.
//!
//! The [tutorial](crate#tutorial) and the [guide's index](crate#guide) are on the crate's front page.
//!
//! # Other pages
//!
//! These are only in the package's source: the report format (`docs/report-format.md`), performance
//! (`docs/performance.md`), the comparison with other tools (`docs/comparison.md`), how the crate
//! is tested (`docs/testing.md`) and the examples (`examples/README.md`).

/// Makes a module of each page. A condition says what the page's code needs in order to compile.
///
/// Markdown takes the first definition of a link's label, so `links.md` overrides the page's own.
/// Doctests go without it, so that a failure names the page and its line.
macro_rules! pages {
    ($($page:ident $(if $needs:meta)?,)*) => {$(
        $(#[cfg(any(not(doctest), $needs))])?
        #[cfg_attr(not(doctest), doc = include_str!("links.md"))]
        #[doc = include_str!(concat!("../../docs/", stringify!($page), ".md"))]
        pub mod $page {}
    )*};
}

pages! {
    children,
    ci,
    cleanups,
    compiler,
    differences,
    failures,
    flakes,
    ginkgo,
    guarantees,
    harness if feature = "harness",
    junit,
    locks,
    monitors,
    outputs if all(feature = "html", feature = "junit", feature = "progress"),
    page,
    processes if all(unix, feature = "process"),
    program,
    rehearsal,
    reruns,
    resume if all(unix, feature = "harness"),
    retries,
    risk,
    runs,
    secrets,
    selecting if feature = "harness",
    setup,
    shards,
    snapshots,
    steps,
    sweeps if feature = "harness",
    temporal,
    timeouts,
    waits,
}

#[cfg(all(doctest, unix, feature = "harness", feature = "process"))]
#[doc = include_str!("../../docs/tutorial.md")]
mod tutorial {}

#[cfg(all(doctest, feature = "html", feature = "progress"))]
#[doc = include_str!("../../README.md")]
mod readme {}
