//! A race that plain repeats miss, and that jitter finds. `docs/flakes.md` follows this file.
//!
//! Two pools each add a tag to their cluster, by reading all its tags and writing them back. One pool
//! takes longer to create, so on a quiet machine the two updates never overlap.
//!
//! ```sh
//! cargo run --features harness --example lost_tag -- --repeat 40
//! cargo run --features harness --example lost_tag -- --repeat 40 --jitter 100ms
//! ```

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use laneway::harness::{self, Test};
use laneway::{Plan, Run, StepResult, ensure};

struct Pool {
    tag: &'static str,
    creation: Duration,
    tags_of_cluster: Arc<Mutex<BTreeSet<&'static str>>>,
}

fn main() {
    harness::main([Test::new("tags", tags)])
}

async fn tags() -> StepResult<Run> {
    let mut plan = Plan::<Pool>::builder("pool");
    plan.step("create", async |cx| {
        tokio::time::sleep(cx.target().creation).await;
        Ok(())
    });
    let read = plan
        .step("read the tags", async |cx| Ok(cx.target().tags_of_cluster.lock().unwrap().clone()));
    let tags = read.handle();
    plan.step("write them back", async move |cx| {
        let mut tags = BTreeSet::clone(&*cx.get(tags)?);
        tags.insert(cx.target().tag);
        *cx.target().tags_of_cluster.lock().unwrap() = tags;
        Ok(())
    });
    plan.barrier("all are tagged");
    plan.step("find its tag", async |cx| {
        let Pool { tag, tags_of_cluster, .. } = cx.target();
        ensure!(tags_of_cluster.lock().unwrap().contains(tag), "the tag {tag} is lost");
        Ok(())
    });

    let cluster = Arc::<Mutex<_>>::default();
    let pools = [("system", 10), ("gpu", 60)].map(|(tag, millis)| {
        (
            tag,
            Pool { tag, creation: Duration::from_millis(millis), tags_of_cluster: cluster.clone() },
        )
    });
    Ok(Run::new("tags").named_lanes(&plan.build()?, pools))
}
