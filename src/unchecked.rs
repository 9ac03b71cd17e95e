//! Telling from its type's name whether a value holds a verdict that somebody must read.
//!
//! The name shows the type's parameters at any depth, but not the fields of a struct.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::discriminant;

/// A kind of value that says whether something went well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unchecked {
    Bool,
    Result,
    ExitStatus,
    Future,
    Report,
}

impl Unchecked {
    /// All that a value holds whose type has that name, outermost first.
    pub(crate) fn held_by(type_name: &str) -> impl Iterator<Item = Self> {
        // From Rust 1.96, that is the name of `AtomicBool`, which is a flag and no verdict.
        type_name.split("::Atomic<bool>").flat_map(paths).filter_map(Self::at_path)
    }

    /// The first that it holds, other than a `bool`, which may well be plain data.
    pub(crate) fn other_than_bool(type_name: &str) -> Option<Self> {
        Self::held_by(type_name).find(|&held| held != Self::Bool)
    }

    /// What such a value is, seen through std's own wrappers such as `Option` and `Box`. A client or a
    /// stream that only has one among its parameters is none.
    pub(crate) fn given_as(type_name: &str) -> Option<Self> {
        let is_of_std = |path: &str| {
            !path.contains("::") || ["core::", "alloc::"].iter().any(|it| path.starts_with(it))
        };
        let found = paths(type_name).find(|path| {
            !is_of_std(path) || Self::at_path(path).is_some_and(|it| it != Self::Bool)
        });
        let is_bool = ["bool", std::any::type_name::<Option<bool>>()].contains(&type_name);
        found.and_then(Self::at_path).or(is_bool.then_some(Self::Bool))
    }

    fn at_path(path: &str) -> Option<Self> {
        Some(match (path.split("::").next()?, path.rsplit("::").next()?) {
            ("bool", "bool") => Self::Bool,
            ("core", "Result") => Self::Result,
            ("std", "ExitStatus" | "Output") => Self::ExitStatus,
            ("laneway", "Report" | "LaneReport") => Self::Report,
            ("laneway", "Run" | "RunFuture") | ("tokio", "JoinHandle" | "JoinSet") => Self::Future,
            // The compiler names the future of an `async` block or function as it does a closure.
            (_, "Future" | "{{closure}}") => Self::Future,
            _ if path.contains("::future::") => Self::Future,
            _ => return None,
        })
    }

    /// What would pass and how to cure it, to follow "returns" or "gives".
    pub(crate) fn problem(self) -> &'static str {
        match self {
            Self::Bool => {
                "a `bool` that nothing reads, so `false` would pass: check it with `ensure!`"
            }
            Self::Result => {
                "a `Result` that nothing reads, so its error would pass: is a `?` missing?"
            }
            Self::ExitStatus => {
                "an `ExitStatus` that nothing reads, so a command that failed would pass: check it with `ensure!`"
            }
            Self::Future => {
                "a future that nothing awaits, so that work would go unchecked: is an `.await` missing?"
            }
            Self::Report => {
                "a `Report` that nothing reads, so a run that failed would pass: use `into_result()?`"
            }
        }
    }
}

/// Whether it is the `None` of some `Option`. Discriminants of two types compare only by their hashes.
pub(crate) fn is_none<O>(value: &O) -> bool {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    std::any::type_name::<O>().starts_with("core::option::Option<")
        && hasher.hash_one(discriminant(value)) == hasher.hash_one(discriminant(&None::<()>))
}

pub(crate) fn paths(type_name: &str) -> impl Iterator<Item = &str> {
    type_name.split(|c: char| "<>,;()[]&+= ".contains(c))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io;

    use futures::future::BoxFuture;

    use super::*;

    fn held<O>(_: Option<O>) -> Option<Unchecked> {
        Unchecked::held_by(std::any::type_name::<O>()).next()
    }

    #[test]
    fn a_verdict_is_found_at_any_depth() {
        assert_eq!(
            held(None::<HashMap<u8, (u8, Option<io::Result<()>>)>>),
            Some(Unchecked::Result)
        );
        assert_eq!(held(None::<(String, Vec<bool>)>), Some(Unchecked::Bool));
        assert_eq!(held(None::<[std::process::Output; 2]>), Some(Unchecked::ExitStatus));
        assert_eq!(held(None::<Vec<crate::Report>>), Some(Unchecked::Report));
        assert_eq!(held(None::<Vec<BoxFuture<'static, ()>>>), Some(Unchecked::Future));
        assert_eq!(held(Some(async {})), Some(Unchecked::Future));
        assert_eq!(held(Some(std::future::ready(1))), Some(Unchecked::Future));
    }

    #[test]
    fn a_wait_may_give_what_only_has_one_among_its_parameters() {
        fn given<O>() -> Option<Unchecked> {
            Unchecked::given_as(std::any::type_name::<O>())
        }
        assert_eq!(given::<Option<io::Result<()>>>(), Some(Unchecked::Result));
        assert_eq!(given::<BoxFuture<'static, ()>>(), Some(Unchecked::Future));
        assert_eq!(given::<std::process::Output>(), Some(Unchecked::ExitStatus));
        assert_eq!(given::<tokio::sync::mpsc::Receiver<io::Result<()>>>(), None);
        assert_eq!(given::<Option<bool>>(), Some(Unchecked::Bool));
        assert_eq!(given::<(u8, bool)>(), None);
    }

    #[test]
    fn only_an_options_none_is_none() {
        assert!(is_none(&None::<String>) && is_none(&None::<&u8>) && is_none(&None::<bool>));
        assert!(!is_none(&Some(0)) && !is_none(&Some(None::<u8>)) && !is_none(&(None::<u8>,)));
        assert!(!is_none(&0) && !is_none(&Ok::<u8, u8>(0)));
    }

    #[test]
    fn plain_data_holds_none() {
        struct Result;
        let declared_in_a_closure = || {
            struct Local;
            held(Some(Local))
        };
        assert_eq!(declared_in_a_closure(), None);
        assert_eq!(held(Some(Result)), None);
        assert_eq!(
            held(None::<(String, std::sync::atomic::AtomicBool, std::process::Child)>),
            None
        );
    }
}
