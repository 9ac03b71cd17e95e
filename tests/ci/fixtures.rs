//! What the child processes run. They leave traces in their working folder, for the tests to read.

use std::future::pending;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs};

use laneway::harness::{self, Test};
use laneway::{Monitor, Plan, Retry, Run, StepError, StepResult, bail, ensure};

use crate::support::block_on;

pub fn main(fixture: &str) {
    match fixture {
        "suite" => harness::main([
            Test::new("pools", pools),
            Test::new("other pools", pools),
            Test::new("soak", pools).ignore(),
        ]),
        "named" => {
            let names = setting("NAMES");
            harness::main(names.split(',').map(|name| Test::new(name, pools)))
        }
        "impatient" => {
            harness::main([Test::new("pools", pools).build_timeout(Duration::from_millis(20))])
        }
        "gated" => harness::main(["a", "b", "c"].map(|name| Test::new(name, gated))),
        "async main" => block_on(async { harness::main([Test::new("pools", pools)]) }),
        "inner runs" => crate::inner_runs::fixture(),
        "panics" => crate::panics::fixture(),
        #[cfg(unix)]
        "disks" => crate::sweeps::fixture(),
        #[cfg(target_os = "linux")]
        "killed" => crate::kills::fixture(),
        #[cfg(target_os = "linux")]
        "blocked" => crate::blocked::fixture(),
        #[cfg(target_os = "linux")]
        "crashes" => crate::crashes::fixture(),
        #[cfg(target_os = "linux")]
        "prints" => crate::output::fixture(),
        #[cfg(target_os = "linux")]
        "resumed" => crate::resume::fixture(),
        #[cfg(target_os = "linux")]
        "shared" => crate::shared_setups::fixture(),
        "labelled" => crate::selecting::fixture(),
        #[cfg(unix)]
        "repeated" => crate::repeats::fixture(),
        "flood" => block_on(flood()),
        "hostile" => block_on(hostile()),
        "listed" => tokio::runtime::Runtime::new().unwrap().block_on(listed()),
        "timeouts" => harness::main([Test::new("timeouts", timeouts)]),
        "waiting" => waiting(),
        #[cfg(target_os = "linux")]
        "threads" => threads(),
        _ => panic!("there is no fixture {fixture}"),
    }
}

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

pub fn is_listed(list: &str, name: &str) -> bool {
    setting(list).split(',').any(|item| item == name)
}

pub fn trace(what: &str) {
    let mut file = fs::File::options().create(true).append(true).open("trace").unwrap();
    file.write_all(format!("{what}\n").as_bytes()).unwrap();
}

/// Twelve pools. Those in `BREAK` fail, those in `HANG` hang, and `TROUBLE` names anything else.
async fn pools() -> StepResult<Run> {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);

    trace("built");
    match setting("TROUBLE").as_str() {
        "builder errs" => bail!("no credentials"),
        "builder skips" => return Err(StepError::skip_lane("no credentials")),
        "builder panics" => panic!("no credentials"),
        "builder hangs" => pending().await,
        "first run fails" if fs::read_to_string("trace")? == "built\n" => bail!("cold start"),
        "builder blocks" => loop {
            std::thread::park();
        },
        _ => {}
    }
    let mut plan = Plan::<String>::builder("scale");
    plan.step("grow", async |cx| {
        cx.defer("restore", async |cx| {
            trace(&format!("restoring {}", cx.target()));
            if is_listed("HANG", cx.target()) && is_listed("TROUBLE", "cleanup hangs") {
                pending::<()>().await;
            }
            Ok(())
        });
        trace(&format!("{} at once", RUNNING.fetch_add(1, SeqCst) + 1));
        tokio::time::sleep(Duration::from_millis(2)).await;
        RUNNING.fetch_sub(1, SeqCst);
        #[cfg(target_os = "linux")]
        crate::editors::for_a_breakpoint();
        if is_listed("HANG", cx.target()) {
            trace("hanging");
            while is_listed("TROUBLE", "step floods") {
                eprintln!("{:1000}", "");
            }
            while is_listed("TROUBLE", "step blocks") {
                std::thread::park();
            }
            pending::<()>().await;
        }
        ensure!(!is_listed("BREAK", cx.target()), "{} is over its quota", cx.target());
        Ok(())
    });
    plan.snapshot("pool", async |cx, _| {
        cx.attach("pool.txt", format!("the state of {}", cx.target()));
        Ok(())
    });
    let run = plan.build()?.run((1..=12).map(|number| format!("pool-{number}")));
    if is_listed("TROUBLE", "keeps") {
        return Ok(run.keep_on_failure());
    } else if is_listed("TROUBLE", "monitor fails") {
        return Ok(run.monitor(Monitor::new("api").keep_going(), async |_| bail!("it is down")));
    }
    Ok(run)
}

/// Shows progress, and has something to announce once standard input closes.
async fn gated() -> StepResult<Run> {
    let mut plan = Plan::<&str>::builder("gated");
    plan.step("wait", async |cx| {
        tokio::task::spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new())).await??;
        ensure!(cx.attempt() > 1 && !is_listed("BREAK", cx.target()), "not yet");
        Ok(())
    })
    .retry(Retry::attempts(2).fixed(Duration::from_millis(1)));
    Ok(plan.build()?.run(["gate"]).progress())
}

/// A step and a wait that can only time out. With `TROUBLE`, the step blocks for good instead.
async fn timeouts() -> StepResult<Run> {
    const LIMIT: Duration = Duration::from_secs(3);
    let mut plan = Plan::<&str>::builder("timeouts");
    plan.step("wait", async |cx| {
        trace("hanging");
        while is_listed("TROUBLE", "step blocks") {
            std::thread::park();
        }
        let limit = if *cx.target() == "wait" { LIMIT } else { 100 * LIMIT };
        Ok(cx.wait("nothing", limit).until(async || Ok(false)).await?)
    })
    .timeout(3 * LIMIT);
    Ok(plan.build()?.run(["wait", "step"]).progress())
}

/// A storm of retries and failures, half of them alike, in an hour of paused time.
async fn flood() {
    let mut plan = Plan::<u32>::builder("flood");
    plan.step("fail", async |cx| -> StepResult {
        let number = *cx.target();
        ensure!(number >= 5_000, "quota exceeded");
        let word: String = number.to_string().bytes().map(|digit| (digit + 49) as char).collect();
        bail!("{word}\n{}", "more\n".repeat(20))
    })
    .retry(Retry::attempts(2).fixed(Duration::from_secs(3600)));
    assert!(!plan.build().unwrap().run(0..10_000).progress().await.passed());
}

async fn hostile() {
    const TEXT: &str = "a\x1b[2Jb\x07\rc\u{9b}d\u{202e}";
    let mut plan = Plan::<&str>::builder(TEXT);
    plan.step(TEXT, async |_| -> StepResult { bail!("{TEXT}") });
    assert!(!plan.build().unwrap().run([TEXT]).progress().await.passed());
}

/// The setup lists four lanes. Each has a known failure, then a child that waits until standard
/// input closes.
async fn listed() {
    let mut pool = Plan::<&str>::builder("pool");
    pool.step("scale", async |_| pending::<StepResult>().await);
    let pool = pool.build().unwrap();
    let mut plan = Plan::<u32>::builder("cluster");
    plan.step("tag", async |_| -> StepResult { bail!("error 409") })
        .known_failure("tags clash", |_| true)
        .keep_going();
    plan.step("pools", async move |cx| cx.run(pool.run(["spot"])).await);
    let mut setup = Plan::<()>::builder("hub");
    setup.step("start", async |_| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    let closed = tokio::task::spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new()));
    let run = Run::new("listed").setup(&setup.build().unwrap()).progress().cancel_on(closed);
    assert!(!run.lanes_from(&plan.build().unwrap(), async |_| Ok(1..=4)).await.passed());
}

/// One lane passes, one waits, and one queues behind it, until standard input closes.
fn waiting() {
    let mut plan = Plan::<&str>::builder("pools");
    plan.step("scale", async |cx| {
        let probe = async || {
            ensure!(*cx.target() == "quick", "2 of 3 \x1b[31mready");
            Ok(())
        };
        Ok(cx.wait("nodes", Duration::from_secs(600)).eventually(probe).await?)
    })
    .concurrency(1);
    let closed = async {
        tokio::task::spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new())).await
    };
    let run = plan.build().unwrap().run(["quick", "slow", "behind"]).progress().cancel_on(closed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert!(!runtime.block_on(async { run.await }).passed());
}

/// Checks that the drawing thread ends with its run, however that ends.
#[cfg(target_os = "linux")]
fn threads() {
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    // The kernel may list a thread for a moment after it is joined.
    let settles = || crate::support::until("the thread to end", || threads() == 1);
    let mut plan = Plan::<u64>::builder("sleep");
    plan.step("sleep", async move |cx| {
        tokio::time::sleep(Duration::from_secs(*cx.target())).await;
        ensure!(threads() == 2, "{} threads", threads());
        Ok(())
    });
    let plan = plan.build().unwrap();

    let unstarted = plan.run([1]).progress();
    assert_eq!(threads(), 1);
    block_on(async {
        unstarted.await.assert_passed();
        settles();
    });
    block_on(async {
        let run = plan.run([60]).progress().into_future();
        assert!(tokio::time::timeout(Duration::from_secs(1), run).await.is_err());
    });
    settles();
}
