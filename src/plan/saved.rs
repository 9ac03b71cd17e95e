//! The options of a step for a later process that goes on from it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compiled::{OutputCodec, StepDef};
use super::step::StepBuilder;
use crate::cx::Output;
use crate::guard;
use crate::unchecked::paths;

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

    /// Why its output would be missed in another process, if so.
    pub(crate) fn unsaved_output(&self) -> Option<String> {
        if self.codec().is_some() || self.output_type == "()" {
            None
        } else if self.has_handle {
            Some("it has a handle, and its output is not `saved`".to_owned())
        } else {
            // It lives until the lane ends, as a kept value does.
            let may_be_guard = self.output_needs_drop && !is_plain_data(self.output_type);
            may_be_guard.then(|| {
                format!("its output, a {}, may undo something when it is dropped", self.output_type)
            })
        }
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
            (Some(_), None) if self.has_handle && self.output_type != "()" => {
                Err("its output was not `saved` when it ran".to_owned())
            }
            _ => self.unsaved_output().map_or(Ok(Output::UNIT), Err),
        }
    }

    fn codec(&self) -> Option<OutputCodec> {
        self.policy.as_ref()?.codec
    }
}

fn caught<V>(code: impl FnOnce() -> serde_json::Result<V>) -> Result<V, String> {
    guard::catch(code).map_err(|panic| panic.to_string())?.map_err(|error| {
        // serde quotes the value, which must stay out of the report.
        let text = error.to_string();
        match text.rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {expected}"),
            None if text.starts_with("missing field") || error.line() == 0 => text,
            None => format!("it is refused at column {}", error.column()),
        }
    })
}

/// Whether dropping a value of that type is known to do no more than free memory.
fn is_plain_data(type_name: &str) -> bool {
    const PLAIN: &[&str] = &[
        "alloc::",
        "core::option::",
        "core::net::",
        "core::time::",
        "std::collections::",
        "std::ffi::",
        "std::hash::",
        "std::path::",
        "std::process::Output",
        "serde_json::",
        "laneway::process::",
    ];
    let is_plain = |path: &str| PLAIN.iter().any(|it| path.starts_with(it));
    paths(type_name).all(|path| is_plain(path) || (!path.contains("::") && path != "dyn"))
}
