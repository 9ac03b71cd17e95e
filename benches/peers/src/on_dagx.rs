//! operese-dagx: a graph for each lane, since a run consumes its graph.
//!
//! A task cannot fail, so errors are outputs that later tasks pass on, as in the crate's
//! `error_handling` example.

use operese_dagx::{DagRunner, TaskHandle, task};

use crate::common::by_hand::on_join_set;
use crate::common::step::{self, Refused, Step};
use crate::common::workload::Workload;

type Outcome = Result<(), Refused>;

struct First(Step, usize);

#[task]
impl First {
    async fn run(&self) -> Outcome {
        self.0.run(self.1).await
    }
}

struct Next(Step, usize);

#[task]
impl Next {
    async fn run(&self, before: &Outcome) -> Outcome {
        (*before)?;
        self.0.run(self.1).await
    }
}

struct AfterTwo(Step, usize);

#[task]
impl AfterTwo {
    async fn run(&self, a: &Outcome, b: &Outcome) -> Outcome {
        a.and(*b)?;
        self.0.run(self.1).await
    }
}

/// A task takes at most eight inputs. For more, the docs advise tasks that gather them.
struct Gather;

#[task]
impl Gather {
    #[allow(clippy::too_many_arguments)]
    async fn run(
        a: &Outcome,
        b: &Outcome,
        c: &Outcome,
        d: &Outcome,
        e: &Outcome,
        f: &Outcome,
        g: &Outcome,
        h: &Outcome,
    ) -> Outcome {
        [a, b, c, d, e, f, g, h].into_iter().copied().collect()
    }
}

fn gather(dag: &mut DagRunner, tasks: &[TaskHandle<Outcome>]) -> TaskHandle<Outcome> {
    // A short group repeats its last task.
    let at = |index: usize| &tasks[index.min(tasks.len() - 1)];
    dag.add_task(Gather).depends_on((at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)))
}

/// Adds a lane's tasks, and gives the last.
fn build(dag: &mut DagRunner, workload: Workload, lane: usize) -> TaskHandle<Outcome> {
    let (mut before, mut added) = (Vec::new(), Vec::new());
    for layer in workload.shape.layers() {
        while before.len() > 2 {
            before = before.chunks(8).map(|group| gather(dag, group)).collect();
        }
        added.extend(layer.map(|index| {
            let step = workload.step(index);
            match before.as_slice() {
                [] => dag.add_task(First(step, lane)),
                [one] => dag.add_task(Next(step, lane)).depends_on(one),
                [a, b, ..] => dag.add_task(AfterTwo(step, lane)).depends_on((a, b)),
            }
        }));
        std::mem::swap(&mut before, &mut added);
        added.clear();
    }
    before.pop().expect("a lane has steps")
}

pub async fn run(workload: Workload) -> usize {
    on_join_set(workload, |lane| async move {
        let mut dag = DagRunner::new();
        let last = build(&mut dag, workload, lane);
        // The spawner that its README suggests where tasks mostly wait.
        let mut outputs = dag.run(|task| task).await.expect("no task panics");
        outputs.get(last).map_err(|error| (error, step::snapshot(lane)))
    })
    .await
}
