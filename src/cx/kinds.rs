//! Removing a resource from its description alone, as a sweep and a resume do.

use std::any::{TypeId, type_name};

use futures::future::BoxFuture;
use serde_json::Value;

use super::context::Cx;
use super::resources::{Resource, remove_recorded};
use super::temp_dir::TempFolder;
use crate::error::{StepError, StepResult};
use crate::store::Registration;

/// The types of resource that can be removed so.
#[derive(Clone)]
pub(crate) struct Kinds(Vec<ResourceKind>);

/// A resource that has been read from its description.
pub(crate) type Remover = Box<dyn FnOnce(Cx<()>) -> BoxFuture<'static, StepResult> + Send>;

#[derive(Clone, Copy)]
struct ResourceKind {
    name: &'static str,
    of_type: (TypeId, &'static str),
    read: fn(&Value) -> serde_json::Result<Remover>,
}

/// It has those that are built in.
impl Default for Kinds {
    fn default() -> Self {
        let mut kinds = Self(Vec::new());
        kinds.add::<TempFolder>();
        #[cfg(feature = "process")]
        kinds.add::<crate::process::GroupIdentity>();
        kinds
    }
}

impl Kinds {
    pub(crate) fn add<R: Resource>(&mut self) {
        self.0.push(ResourceKind {
            name: R::KIND,
            of_type: (TypeId::of::<R>(), type_name::<R>()),
            read: |description| {
                let resource = R::deserialize(description)?;
                Ok(Box::new(|cx| Box::pin(remove_recorded(resource, cx))))
            },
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
    pub(crate) fn clash(&self) -> Option<String> {
        self.0.iter().find_map(|kind| {
            let ((one, first), (other, second)) = (self.find(kind.name)?.of_type, kind.of_type);
            (one != other).then(|| format!("{first} and {second} are both of kind '{}'", kind.name))
        })
    }

    /// `who` is a sweep or a run, and `method` is how that is given a kind. This calls user code.
    pub(crate) fn read(
        &self,
        resource: &Registration,
        who: &str,
        method: &str,
    ) -> StepResult<Remover> {
        let name = &resource.kind;
        let unknown = || {
            format!(
                "the {who} was not given the kind '{name}': name it in `{method}` or `Test::sweeps`"
            )
        };
        let unreadable = |error| format!("this is no description of a '{name}': {error}");
        let kind = self.find(name).ok_or_else(unknown);
        kind.and_then(|kind| (kind.read)(&resource.description).map_err(unreadable))
            .map_err(StepError::without_line)
    }

    fn find(&self, name: &str) -> Option<ResourceKind> {
        self.0.iter().find(|kind| kind.name == name).copied()
    }
}
