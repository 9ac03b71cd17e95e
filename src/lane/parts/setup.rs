//! What a lane that is a run's setup does between its steps and its cleanups.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;
use tokio::sync::oneshot;

use crate::cx::{Host, HostState, RawCx, Work};
use crate::guard::lock;

/// User code that lists some of the run's lanes.
pub(crate) struct Lister {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) start: Box<dyn FnOnce(RawCx) -> Work + Send>,
}

/// Shared with the run, which drops those that the setup never gets to.
pub(crate) type Listers = Arc<Mutex<VecDeque<Lister>>>;

/// The setup is handed to the run by this, and goes on once the sender that comes with it is dropped.
pub(crate) type Handover = (Arc<Host>, oneshot::Sender<()>);

pub(crate) struct SetupPart {
    listers: Listers,
    stage: SetupStage,
    handover: Option<oneshot::Sender<Handover>>,
    host: Option<Arc<HostState>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::lane) enum SetupStage {
    Steps,
    /// From here on it cannot be retried, since a lister is called only once.
    Listing,
    /// The run's lanes and monitors are under way.
    Hosting,
    Released,
}

impl SetupPart {
    pub(crate) fn new(listers: Listers, handover: oneshot::Sender<Handover>) -> Box<Self> {
        Box::new(Self { listers, stage: SetupStage::Steps, handover: Some(handover), host: None })
    }

    pub(in crate::lane) fn stage(&self) -> SetupStage {
        self.stage
    }

    pub(in crate::lane) fn next_lister(&mut self) -> Option<Lister> {
        self.stage = SetupStage::Listing;
        lock(&self.listers).pop_front()
    }

    /// Hands the setup to the run, and gives what ends when the run is done with it.
    pub(in crate::lane) fn hand_over(&mut self, host: Host) -> oneshot::Receiver<()> {
        (self.stage, self.host) = (SetupStage::Hosting, Some(host.state.clone()));
        let (release, released) = oneshot::channel();
        if let Some(handover) = self.handover.take() {
            let _ = handover.send((Arc::new(host), release));
        }
        released
    }

    pub(in crate::lane) fn release(&mut self) {
        self.stage = SetupStage::Released;
    }

    pub(in crate::lane) fn host(&self) -> Option<&HostState> {
        self.host.as_deref()
    }
}
