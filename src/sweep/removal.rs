//! Removing one resource, from its description.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::cx::{Cx, Resource};
use crate::error::{StepError, StepResult};
use crate::store::{LedgerClaim, Registration};

/// The types of resource that a sweep can remove.
#[derive(Clone, Default)]
pub(crate) struct Kinds(Vec<ResourceKind>);

#[derive(Clone, Copy)]
struct ResourceKind {
    name: &'static str,
    of_type: (TypeId, &'static str),
    remove: fn(&Value, Cx<()>) -> serde_json::Result<BoxFuture<'static, StepResult>>,
}

impl Kinds {
    pub(crate) fn add<R: Resource>(&mut self) {
        self.0.push(ResourceKind {
            name: R::KIND,
            of_type: (TypeId::of::<R>(), type_name::<R>()),
            remove: |description, cx| Ok(Box::pin(R::deserialize(description)?.remove(cx))),
        });
    }

    #[cfg(feature = "harness")]
    pub(crate) fn extend(&mut self, more: &Self) {
        self.0.extend(&more.0);
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|kind| kind.name)
    }

    /// Says so if two types share a name, since one would be handed the other's descriptions.
    pub(super) fn clash(&self) -> Option<String> {
        self.0.iter().find_map(|kind| {
            let ((one, first), (other, second)) = (self.find(kind.name)?.of_type, kind.of_type);
            (one != other).then(|| format!("{first} and {second} are both of kind '{}'", kind.name))
        })
    }

    fn find(&self, name: &str) -> Option<ResourceKind> {
        self.0.iter().find(|kind| kind.name == name).copied()
    }
}

#[derive(Clone)]
pub(super) struct Removal {
    pub(super) id: u64,
    pub(super) resource: Arc<Registration>,
    pub(super) ledger: Arc<LedgerClaim>,
    /// Shared by all with this description, so that no two remove it at once.
    pub(super) alone: Arc<Mutex<()>>,
}

impl Removal {
    /// As a cleanup it has a time limit, outlasts a cancellation and stops no other by failing.
    pub(super) fn defer<T: Send + Sync + 'static>(self, cx: &Cx<T>, kinds: &Kinds) {
        let kind = kinds.find(&self.resource.kind);
        let name = format!("remove {}", self.resource);
        cx.defer(name, async move |cx| self.run(kind, Cx::new(cx.into_raw())).await);
    }

    async fn run(self, kind: Option<ResourceKind>, cx: Cx<()>) -> StepResult {
        let Registration { kind: name, description, .. } = &*self.resource;
        let unknown = format!(
            "the sweep was not given the kind '{name}': name it in `Sweep::kind` or `Test::sweeps`"
        );
        let kind = kind.ok_or_else(|| StepError::without_line(unknown))?;
        let _alone = self.alone.lock().await;
        let unreadable = |error| {
            StepError::without_line(format!("this is no description of a '{name}': {error}"))
        };
        (kind.remove)(description, cx).map_err(unreadable)?.await?;
        let unrecorded =
            |error| StepError::without_line(format!("it is removed, but not recorded so: {error}"));
        self.ledger.mark_removed(self.id).map_err(unrecorded)
    }
}
