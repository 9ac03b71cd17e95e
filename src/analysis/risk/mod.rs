//! Is it my change, or a known flake? Rates a run's failures against earlier runs.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
//! use laneway::risk::{History, Level};
//! use laneway::{Plan, Run, ensure};
//!
//! let mut plan = Plan::<bool>::builder("health");
//! plan.step("answers", async |cx| {
//!     ensure!(*cx.target(), "no answer");
//!     Ok(())
//! });
//! let plan = plan.build()?;
//! let night = |healthy| Run::new("nightly").named_lanes(&plan, [("api", healthy)]);
//!
//! // In CI, `History::load` reads a folder of report folders.
//! let mut history = History::new();
//! for _ in 0..7 {
//!     history.add(&night(true).await);
//! }
//!
//! let risk = history.assess(&night(false).await);
//! assert_eq!(risk.level(), Level::High);
//! assert_eq!((risk.ratings()[0].passes(), risk.ratings()[0].runs()), (7, 7));
//! println!("{risk}");
//! # Ok(()) }
//! ```
//!
//! # What counts
//!
//! - Runs count if they started at most 14 days before the rated one. `--window` takes another time, such as `36h`, `30d` or `8w`, or
//!   `all`. In code it is `History::window`. The summary says how many reports were too old.
//! - A run in which the lane was flaky counts as a run, but not as a pass. So does a failure and its passing rerun, once they are merged.
//! - Runs that skipped or cancelled a lane do not count for it. A run's monitors are rated as lanes are.
//! - The usual number is the median over runs that went to their end. A shard or a rerun is short only if under 75% of its own lanes
//!   ran, or the run that it is part of has shrunk. A filtered run can be short.
//! - The lower bound beside a pass rate is that of the 95% Wilson interval. It shows how little a short history proves: 2 passes of 2 give 34%.
//! - A failure was seen before if one in the same plan and step differed only in numbers, ids and the lane's name. Retried ones count.
//!   A step's primary failure has its lane's level even if it is new, and the summary says that it is.
//! - The folder is read at any depth, with `earlier/N` and loose `.json` files. An unreadable report is named and passed over.
//! - A lane's run counts once, however many copies or merged reports hold it. A report is not its own history, nor is a later rerun.
//!   Other runs of the same change do count, so fill the folder from your main branch.
//!
//! # Differences from Sippy
//!
//! The levels, their thresholds, the default window and the treatment of flakes are those of OpenShift's Sippy. These differ:
//!
//! | | Sippy | laneway |
//! |---|---|---|
//! | The window ends | Now | At the rated run, so an old report can still be rated; later runs count too |
//! | The usual size is | The mean over all runs | The median over runs that went to their end |
//! | A run that was stopped early is incomplete | Only under 75% of the usual size | Also with more, unless it is high |
//! | Incomplete ranks | Below high | Above high, so that no `--allow` lets it through |
//! | A new cleanup or secondary failure | Has no counterpart | Is rated by itself |
//! | The pass rate comes from | Jobs of a like name, and jobs of the same variants | Runs of the same name |
//! | High is lowered to medium | If the test is also high in other pull requests | Never |

mod assess;
mod history;
mod rating;
mod render;

pub use assess::Risk;
pub use history::History;
pub use rating::{Level, Rating};
