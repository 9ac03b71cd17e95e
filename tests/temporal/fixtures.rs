//! The suites that the child processes run. They share a working folder, where they leave a trace.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use laneway::harness::{self, Test};
use laneway::{Cx, Monitor, Plan, Resource, Run, StepError, StepResult, Stop, Wave, ensure};
use tokio::time::sleep;

pub fn main(fixture: &str) -> ! {
    let build = match fixture {
        "sharing" => sharing,
        "work" => work,
        "families" => families,
        "quick" => quick,
        _ => panic!("there is no fixture {fixture:?}"),
    };
    harness::main(
        [Test::new("suite", async move || Ok(with_options(build()?))).sweeps::<Scratch>()],
    )
}

fn var(name: &str) -> Option<String> {
    env::var(name).ok()
}

fn number(name: &str) -> Option<usize> {
    var(name).map(|text| text.parse().unwrap())
}

fn process() -> String {
    var("LANEWAY_PROCESS_NAME").unwrap_or_default()
}

/// One write is one line, so the file has them in the order in which they happened.
fn trace(what: &str, lane: impl std::fmt::Display) {
    let mut file = fs::File::options().create(true).append(true).open("trace").unwrap();
    file.write_all(format!("{what} {lane} {}\n", process()).as_bytes()).unwrap();
}

async fn until_exists(path: &str) {
    while !Path::new(path).exists() {
        sleep(Duration::from_millis(10)).await;
    }
}

fn lanes() -> Vec<usize> {
    let first = number("FIRST_LANE").unwrap_or(0);
    let mut lanes: Vec<_> = (first..first + number("LANES").unwrap()).collect();
    if var("REVERSED").is_some() {
        lanes.reverse();
    }
    lanes
}

fn with_options(mut run: Run) -> Run {
    if let Some(lanes) = number("CANCEL_AT") {
        run = run.max_failures(lanes, Stop::Cancel);
    }
    if let Some(lanes) = number("DRAIN_AT") {
        run = run.max_failures(lanes, Stop::Drain);
    }
    if let Some(seconds) = number("TIMEOUT") {
        run = run.timeout(Duration::from_secs(seconds as u64));
    }
    if let Some(lanes) = number("WAVE") {
        run = run.waves([Wave::Lanes(lanes); 2]);
    }
    if var("MONITOR").is_some() {
        run = run.monitor(Monitor::new("is up").every(Duration::from_millis(20)), async |_| {
            ensure!(!Path::new(&format!("down-{}", process())).exists(), "the site is down");
            Ok(())
        });
    }
    run
}

/// Leaves a trace on entering and on leaving.
async fn visit(what: &str, lane: impl std::fmt::Display) -> StepResult {
    trace(&format!("enter-{what}"), &lane);
    sleep(Duration::from_millis(60)).await;
    trace(&format!("leave-{what}"), &lane);
    Ok(())
}

/// A barrier, a key that is held alone or shared, and a step's concurrency.
fn sharing() -> StepResult<Run> {
    let mut plan = Plan::<usize>::builder("pools");
    plan.step("before", async |cx| {
        ensure!(Some(*cx.target()) != number("FAIL"), "no quota");
        visit("before", cx.target()).await
    });
    plan.barrier("all are ready");
    plan.step("alone", async |cx| visit("alone", cx.target()).await).exclusive(|_| "cluster");
    plan.step("shared", async |cx| visit("shared", cx.target()).await).shared(|_| "cluster");
    plan.step("by hand", async |cx| {
        let _guard = cx.exclusive("cluster").await?;
        visit("alone", cx.target()).await
    });
    plan.barrier("all are done");
    plan.step("two at once", async |cx| visit("two", cx.target()).await).concurrency(2);
    Ok(plan.build()?.run(lanes()).progress())
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Scratch(PathBuf);

impl Resource for Scratch {
    const KIND: &'static str = "scratch file";

    async fn remove(self, _: Cx<()>) -> StepResult {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => Ok(result?),
        }
    }
}

async fn create<T: Send + Sync + 'static>(cx: &Cx<T>, name: String) -> StepResult {
    let path = Path::new("made").join(name);
    cx.defer_removal(Scratch(path.clone())).await?;
    fs::create_dir_all("made")?;
    Ok(fs::write(path, "")?)
}

/// Each lane creates a file and works. With `GATED` it waits for the file `go`, and fails at `fail-<lane>`.
fn work() -> StepResult<Run> {
    let mut plan = Plan::<usize>::builder("pools");
    plan.step("create", async |cx| {
        trace("start", cx.target());
        cx.defer("tidy", async |cx| {
            trace("cleanup", cx.target());
            if var("STUCK").is_some() { std::future::pending().await } else { Ok(()) }
        });
        create(&cx, cx.target().to_string()).await
    });
    let work = plan.step(var("STEP").unwrap_or("work".into()), async |cx| {
        trace("enter-work", cx.target());
        let fails = || Path::new(&format!("fail-{}", cx.target())).exists();
        while var("GATED").is_some() && !Path::new("go").exists() && !fails() {
            sleep(Duration::from_millis(10)).await;
        }
        sleep(Duration::from_millis(number("WORK").unwrap_or(0) as u64)).await;
        ensure!(!fails(), "no quota for {}", var("TOKEN").unwrap_or_default());
        trace("leave-work", cx.target());
        Ok(())
    });
    if let Some(key) = var("KEY") {
        work.exclusive(move |_| key.clone());
    }
    if var("BARRIER").is_some() {
        plan.barrier("all have worked");
    }
    plan.snapshot("state", async |cx, _| {
        sleep(Duration::from_millis(100)).await;
        trace("snapshot", cx.target());
        cx.attach("state.txt", format!("state of {}", cx.target()));
        Ok(())
    });
    Ok(plan.build()?.run(lanes()))
}

/// A setup that lists the lanes, which have children that share a key.
fn families() -> StepResult<Run> {
    let mut setup = Plan::<()>::builder("site");
    let listed = setup.step("build", async |cx| {
        trace("setup", "site");
        cx.spawn("watch", async {
            until_exists(&format!("down-{}", process())).await;
            Err::<(), _>("the site is down".into())
        });
        create(&cx, format!("site-{}", process())).await?;
        match var("SETUP").as_deref() {
            Some("fails") => return Err("no network".into()),
            Some("skips") => return Err(StepError::skip_lane("no credentials")),
            Some(file) => until_exists(file).await,
            None => {}
        }
        Ok(lanes())
    });
    let listed = listed.handle();
    let mut node = Plan::<String>::builder("node");
    node.step("drain", async |cx| visit("alone", cx.target()).await).exclusive(|_| "cluster");
    let node = node.build()?;
    let mut pool = Plan::<usize>::builder("pools");
    pool.step("nodes", async move |cx| {
        trace("start", cx.target());
        cx.run(node.run(["a", "b"].map(|name| format!("{}{name}", cx.target())))).await
    });
    let run = Run::new("families").setup(&setup.build()?);
    Ok(run.lanes_from(&pool.build()?, async move |cx| Ok(cx.get(listed)?.to_vec())))
}

fn quick() -> StepResult<Run> {
    let mut plan = Plan::<usize>::builder("pools");
    plan.step("check", async |cx| match var("SKIP") {
        Some(_) if *cx.target() > 0 => Err(StepError::skip_lane("it has no pool")),
        _ => Ok(()),
    });
    Ok(plan.build()?.run(lanes()))
}
