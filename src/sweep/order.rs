//! The order of removals: that of the cleanups which they stand for.
//!
//! The lanes of a run clean up side by side, and so they are swept. But a folder's runs go one at a
//! time, newest first, and so do the stages of a run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::removal::Removal;
use super::survey::EndedRun;
use crate::guard::lock;
use crate::limits::MAX_NAME;
use crate::redact::Secrets;
use crate::text::bounded;

/// Each has its ledger open while it is swept.
const FOLDERS_AT_ONCE: usize = 32;

/// What one lane of one run has left.
pub(super) struct SweptLane {
    /// Oldest first, as they were registered.
    pub(super) removals: Vec<Removal>,
    /// The folder of a live run or a shared setup, which the lane is to wait for and then sweep.
    pub(super) awaited: Option<PathBuf>,
    stage_before: Option<watch::Receiver<()>>,
    /// The stages that cannot end before it has.
    stages: Mutex<Vec<Arc<SweepStage>>>,
}

/// Ends when its lanes have been dropped, and the stage before it has ended.
struct SweepStage {
    ended: watch::Sender<()>,
    _next: Option<Arc<SweepStage>>,
}

impl SweptLane {
    /// What holds up the next stage. The lane must keep it, since a context that is stuck somewhere
    /// keeps the target alive.
    pub(super) fn take_stage(&self) -> impl Send + Sync + use<> {
        std::mem::take(&mut *lock(&self.stages))
    }

    /// Waits until all that must be removed before it has been tried.
    pub(super) async fn turn(&self) {
        if let Some(mut before) = self.stage_before.clone() {
            let _ = before.changed().await;
        }
    }
}

/// A lane comes after all that it waits for, so no concurrency is too low.
pub(super) fn lanes(
    runs: Vec<EndedRun>,
    live: Vec<(String, PathBuf)>,
    shared: Vec<(String, PathBuf)>,
    secrets: &Secrets,
) -> Vec<(String, SweptLane)> {
    let mut histories = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        histories.entry(run.home.clone()).or_default().push(run);
    }
    let (mut lanes, mut tracks) = (Vec::new(), vec![Vec::new(); FOLDERS_AT_ONCE]);
    for (at, mut history) in histories.into_values().enumerate() {
        history.sort_by(|one, other| one.age.cmp(&other.age));
        tracks[at % FOLDERS_AT_ONCE].extend(history.into_iter().flat_map(stages));
    }
    tracks.into_iter().for_each(|stages| chain(stages, &mut lanes));
    let awaiting = |(name, folder): (String, PathBuf), stage_before| {
        let lane = SweptLane {
            removals: Vec::new(),
            awaited: Some(folder),
            stage_before,
            stages: Mutex::default(),
        };
        (bounded(&name, MAX_NAME / 2), lane)
    };
    lanes.extend(live.into_iter().map(|run| awaiting(run, None)));
    let all = Arc::new(SweepStage { ended: watch::Sender::new(()), _next: None });
    lanes.iter().for_each(|(_, lane)| lock(&lane.stages).push(all.clone()));
    lanes.extend(shared.into_iter().map(|setup| awaiting(setup, Some(all.ended.subscribe()))));
    let mut counts = HashMap::<_, usize>::new();

    for (name, _) in &mut lanes {
        *name = secrets.mask(name).into_owned();
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            *name += &format!(" #{count}");
        }
    }
    lanes
}

/// The removals of some lanes, by the name that the sweep gives each.
type LaneRemovals = BTreeMap<String, Vec<Removal>>;

fn stages(run: EndedRun) -> impl Iterator<Item = LaneRemovals> {
    let mut stages = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for removal in run.removals {
        let (stage, lane) = (removal.resource.stage, removal.resource.lane.clone());
        stages.entry(Reverse(stage)).or_default().entry(lane).or_default().push(removal);
    }
    let name = move |lane: &str| bounded(&format_args!("{}: {lane}", run.name), MAX_NAME / 2);
    stages.into_values().map(move |lanes| {
        let mut named = LaneRemovals::new();
        for (lane, removals) in lanes {
            named.entry(name(&lane)).or_default().extend(removals);
        }
        named
    })
}

fn chain(stages: Vec<LaneRemovals>, lanes: &mut Vec<(String, SweptLane)>) {
    let mut ends = Vec::<Arc<SweepStage>>::new();
    for _ in &stages {
        let _next = ends.last().cloned();
        ends.push(Arc::new(SweepStage { ended: watch::Sender::new(()), _next }));
    }
    let mut before = None;
    for (stage, end) in stages.into_iter().zip(ends.into_iter().rev()) {
        lanes.extend(stage.into_iter().map(|(name, removals)| {
            (
                name,
                SweptLane {
                    removals,
                    awaited: None,
                    stage_before: before.clone(),
                    stages: Mutex::new(vec![end.clone()]),
                },
            )
        }));
        before = Some(end.ended.subscribe());
    }
}
