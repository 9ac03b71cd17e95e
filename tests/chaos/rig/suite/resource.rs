//! A resource that stands for one attempt's cleanup, and the sweeps that follow a suite.

use std::path::Path;

use futures::future::BoxFuture;
use laneway::{Cx, Report, Resource, StepResult, Sweep};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::rig::scenario::span;

type Removal = Box<dyn FnOnce(Cx<()>) -> BoxFuture<'static, StepResult> + Send>;

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Created {
    /// The span of the attempt that registered it.
    pub attempt: usize,
    /// What its own run does to remove it. A sweep has only the number.
    #[serde(skip)]
    pub removal: Option<Removal>,
}

impl Resource for Created {
    const KIND: &'static str = "span";

    async fn remove(self, cx: Cx<()>) -> StepResult {
        match self.removal {
            Some(removal) => removal(cx).await,
            None => {
                sleep(span(1)).await;
                Ok(())
            }
        }
    }
}

pub async fn sweep(folder: &Path) -> Report {
    Sweep::new(folder).kind::<Created>().run().await
}
