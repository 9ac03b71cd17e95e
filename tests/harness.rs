//! A suite as a user would write it. `docs/reruns.md` follows this file through a failed job.
//!
//! `BREAK=node-3,node-5` makes those nodes unable to restart.

use std::sync::Mutex;
use std::time::Duration;

use laneway::harness::{self, Test};
use laneway::{Plan, Run, StepResult, ensure};
use serde::Serialize;

fn main() {
    harness::main([Test::new("rolling_restart", rolling_restart)])
}

struct Node {
    broken: bool,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum State {
    Serving,
    Drained,
    Starting,
}

impl Node {
    fn state(&self) -> State {
        *self.state.lock().unwrap()
    }

    fn set(&self, state: State) {
        *self.state.lock().unwrap() = state;
    }
}

async fn rolling_restart() -> StepResult<Run> {
    let mut plan = Plan::<Node>::builder("restart");
    plan.step("drain", async |cx| {
        cx.target().set(State::Drained);
        cx.defer("put back", async |cx| {
            cx.target().set(State::Serving);
            Ok(())
        });
        Ok(())
    });
    plan.step("restart", async |cx| {
        let node = cx.target();
        ensure!(node.state() == State::Drained, "it was not drained");
        node.set(if node.broken { State::Starting } else { State::Serving });
        Ok(())
    })
    .concurrency(1);
    plan.step("rejoin", async |cx| {
        let serving = async || {
            let state = cx.target().state();
            ensure!(state == State::Serving, "it is {state:?}");
            Ok(())
        };
        Ok(cx.wait("the node to serve", Duration::from_secs(10)).eventually(serving).await?)
    });
    plan.snapshot("node", async |cx, _| Ok(cx.attach_json("node.json", &cx.target().state())?));

    let broken = std::env::var("BREAK").unwrap_or_default();
    let nodes = (1..=8).map(|number| {
        let name = format!("node-{number}");
        let broken = broken.split(',').any(|one| one == name);
        (name, Node { broken, state: Mutex::new(State::Serving) })
    });
    Ok(Run::new("nodes").named_lanes(&plan.build()?, nodes))
}
