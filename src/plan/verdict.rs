//! Telling from its type's name whether an output holds a verdict, which somebody should read.

use std::any::type_name;

/// The warning for a step whose output is an `O` and is never read, if that deserves one.
pub(super) fn unread_warning<O>() -> Option<&'static str> {
    match type_name::<O>() {
        "()" => None,
        "bool" => {
            Some("nothing reads the `bool` that it returns, so `false` passes; use `ensure!`")
        }
        name => name.split(|c: char| "<>,;()[]&+= ".contains(c)).find_map(warning_for),
    }
}

fn warning_for(path: &str) -> Option<&'static str> {
    const FUTURE: &str = "nothing awaits the future that it returns, so that work is never checked; is an `.await` missing?";
    let (owner, name) = (path.split("::").next()?, path.rsplit("::").next()?);
    match (owner, name) {
        ("core", "Result") => Some(
            "nothing reads the `Result` in its output, so an error there passes; is a `?` missing?",
        ),
        ("std", "ExitStatus" | "Output") => {
            Some("nothing reads the `ExitStatus` in its output, so a command that failed passes")
        }
        ("laneway", "Report" | "LaneReport") => {
            Some("nothing reads the `Report` in its output, so a run that failed passes")
        }
        ("laneway", "Run" | "RunFuture") | ("tokio", "JoinHandle" | "JoinSet") => Some(FUTURE),
        // The compiler names the future of an `async` block or function as it does a closure.
        (_, "Future" | "{{closure}}") => Some(FUTURE),
        _ if path.contains("::future::") => Some(FUTURE),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io;

    use futures::future::BoxFuture;

    use super::*;

    fn subject<O>(_: Option<O>) -> Option<&'static str> {
        unread_warning::<O>().map(|text| text.split('`').nth(1).unwrap_or_default())
    }

    #[test]
    fn a_verdict_is_found_at_any_depth() {
        assert_eq!(subject(None::<HashMap<u8, (u8, Option<io::Result<()>>)>>), Some("Result"));
        assert_eq!(subject(None::<[std::process::Output; 2]>), Some("ExitStatus"));
        assert_eq!(subject(None::<Vec<crate::Report>>), Some("Report"));
        assert_eq!(subject(None::<Vec<BoxFuture<'static, ()>>>), Some(".await"));
        assert_eq!(subject(Some(async {})), Some(".await"));
        assert_eq!(subject(Some(std::future::ready(1))), Some(".await"));
    }

    #[test]
    fn plain_data_holds_none() {
        struct Result;
        let declared_in_a_closure = || {
            struct Local;
            subject(Some(Local))
        };
        assert_eq!(declared_in_a_closure(), None);
        assert_eq!(subject(Some(Result)), None);
        assert_eq!(subject(None::<(String, Vec<bool>, std::process::Child)>), None);
    }
}
