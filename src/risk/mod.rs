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

mod assess;
mod history;
mod rating;
mod render;

pub use assess::Risk;
pub use history::History;
pub use rating::{Level, Rating};
