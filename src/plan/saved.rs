//! The options of a step for a later process that goes on from it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compiled::{OutputCodec, StepDef};
use super::step::StepBuilder;
use crate::cx::Output;
use crate::guard;

impl<T: Send + Sync + 'static, O: Serialize + DeserializeOwned + Send + Sync + 'static>
    StepBuilder<'_, T, O>
{
    /// Has its output stored as JSON, so that a [resume](crate::Run::resume) or another test that
    /// [shares its setup](crate::Run::shared_setup) can read it. Other runs store nothing.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("database");
    /// let data = plan.step("make a folder", async |cx| cx.temp_dir().await).saved().handle();
    /// ```
    pub fn saved(self) -> Self {
        let codec = OutputCodec {
            encode: |output| serde_json::to_string(&*output.clone().typed::<O>()),
            decode: |json| serde_json::from_str::<O>(json).map(Output::new),
        };
        self.set(|policy| policy.codec = Some(codec))
    }
}

impl<T: Send + Sync + 'static, O: Send + Sync + 'static> StepBuilder<'_, T, O> {
    /// Has it run again in its place wherever its lane is restored, and cleaned up even when its lane is
    /// kept. It is for connections and monitors, not for what later steps build on.
    pub fn rerun_on_resume(self) -> Self {
        self.set(|policy| policy.reruns_on_resume = true)
    }
}

impl StepDef {
    pub(crate) fn reruns_on_resume(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.reruns_on_resume)
    }

    /// Why later steps could not read its output in another process, if so.
    pub(crate) fn unsaved_output(&self) -> Option<String> {
        let is_unsaved = self.has_handle && self.output_type != "()" && self.codec().is_none();
        is_unsaved.then(|| "it has a handle, and its output is not `saved`".to_owned())
    }

    /// Its output as JSON, if it is `saved`. This calls user code.
    pub(crate) fn save_output(&self, output: &Output) -> Result<Option<String>, String> {
        let Some(OutputCodec { encode, decode }) = self.codec() else { return Ok(None) };
        let there_and_back = || encode(output).and_then(|json| decode(&json).map(|_| Some(json)));
        caught(there_and_back).map_err(|why| format!("its output cannot be stored as JSON: {why}"))
    }

    /// The output that `json` stands for. This calls user code.
    pub(crate) fn restore_output(&self, json: Option<&str>) -> Result<Output, String> {
        match (self.codec(), json) {
            (Some(codec), Some(json)) => caught(|| (codec.decode)(json))
                .map_err(|why| format!("its saved output does not parse: {why}")),
            _ if !self.has_handle || self.output_type == "()" => Ok(Output::UNIT),
            _ => Err(self
                .unsaved_output()
                .unwrap_or("its output was not `saved` when it ran".to_owned())),
        }
    }

    fn codec(&self) -> Option<OutputCodec> {
        self.policy.as_ref()?.codec
    }
}

fn caught<V>(code: impl FnOnce() -> serde_json::Result<V>) -> Result<V, String> {
    guard::catch(code).map_err(|panic| panic.to_string())?.map_err(|error| error.to_string())
}
