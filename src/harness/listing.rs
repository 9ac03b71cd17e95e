//! What `--list-lanes` prints.

use std::fmt::Write as _;
use std::io::{self, Write as _};

use serde::Serialize;

use crate::report::Labels;
use crate::run::{LaneListing, ListedLane, ListedPlan};
use crate::text::{Count, Plain};

#[derive(Serialize)]
struct TestListing<'a> {
    test: &'a str,
    lanes: &'a [ListedLane],
    later: &'a [ListedPlan],
}

/// Prints the lanes of each test. It is an error if the filters leave none in any.
pub(super) fn print(tests: &[(String, LaneListing)], as_json: bool) -> Result<(), String> {
    if !tests.is_empty() && tests.iter().all(|(_, listing)| listing.selects_none) {
        return Err(nothing_is_selected(tests.iter().map(|(_, listing)| &listing.labels)));
    }
    let text = if as_json {
        let each =
            tests.iter().map(|(test, it)| TestListing { test, lanes: &it.lanes, later: &it.later });
        serde_json::to_string_pretty(&each.collect::<Vec<_>>()).map_err(|it| it.to_string())? + "\n"
    } else {
        tests.iter().map(|(test, listing)| text_of(test, listing)).collect()
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("the list cannot be written: {error}"))
        }
        _ => Ok(()),
    }
}

/// `labels` are those of each test's lanes.
pub(super) fn nothing_is_selected<'a>(labels: impl Iterator<Item = &'a Labels>) -> String {
    let labels: Labels = labels.flat_map(Labels::as_slice).cloned().collect();
    format!("no lane of any test is selected; {labels}, and --list-lanes gives the lanes' names")
}

fn text_of(test: &str, listing: &LaneListing) -> String {
    let joined = |names: &[smol_str::SmolStr]| Plain(&names.join(", ")).to_string();
    let heading = |it: &ListedPlan| {
        format!("  plan '{}', with the steps: {}\n", Plain(&it.plan), joined(&it.steps))
    };
    let more = if listing.later.is_empty() { "" } else { " so far" };
    let mut text = format!("{test}: {}{more}\n", Count(listing.lanes.len(), "lane"));
    let mut plans: Vec<(String, String)> = Vec::new();
    for lane in &listing.lanes {
        let heading = heading(&lane.plan);
        let at = plans.iter().rposition(|it| it.0 == heading).unwrap_or(plans.len());
        plans.extend((at == plans.len()).then_some((heading, String::new())));
        let labels =
            (!lane.labels.is_empty()).then(|| format!("  [{}]", joined(lane.labels.as_slice())));
        let shard = lane.shard.as_ref().map(|shard| format!("  shard {shard}"));
        let (labels, shard) = (labels.unwrap_or_default(), shard.unwrap_or_default());
        let _ = writeln!(plans[at].1, "    {}{labels}{shard}", Plain(&lane.name));
    }
    text.extend(plans.into_iter().flat_map(<[String; 2]>::from));
    let later = |plan| heading(plan) + "    its lanes are known only once the setup has run\n";
    text.extend(listing.later.iter().map(later));
    text
}
