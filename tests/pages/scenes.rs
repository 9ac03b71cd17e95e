//! Runs that each put one part of the page to work.

use laneway::{Monitor, Plan, Report, Retry, Run, StepResult, bail, ensure};
use serde_json::json;
use tokio::time::sleep;

use crate::runs::{edited, secs};

/// A diamond with a shortcut. Lane N boots in N seconds, but 20 times out at 300 and 3 needs a retry.
pub fn clusters(name: &str) -> Plan<u64> {
    let pause = |seconds| async move {
        sleep(secs(seconds)).await;
        Ok(())
    };
    let mut plan = Plan::<u64>::builder(name);
    let account = plan.step("account", move |_| pause(1)).handle();
    let network = plan.step("network", move |_| pause(2)).needs(account).concurrency(10).handle();
    let disks = plan.step("disks", move |_| pause(1)).needs(account).handle();
    let boot = plan.step("boot", async |cx| {
        sleep(secs(if *cx.target() == 20 { 999 } else { *cx.target() })).await;
        ensure!((*cx.target(), cx.attempt()) != (3, 1), "no capacity");
        Ok(())
    });
    let retry = Retry::attempts(2).fixed(secs(100)).only_if(|one| one.message() == "no capacity");
    let boot = boot.needs(network).needs(disks).timeout(secs(300)).retry(retry).handle();
    plan.step("bill", move |_| pause(1)).needs(boot).needs(account);
    plan.build().unwrap()
}

pub fn diamond() -> Run {
    let lanes = (1..=20).map(|number| (format!("cluster-{number}"), number));
    Run::new("nightly").named_lanes(&clusters("clusters"), lanes)
}

/// Two plans with the same names of lanes and steps, and a monitor, cancelled after ten seconds.
pub fn cancelled() -> Run {
    let start = tokio::time::Instant::now();
    let api = Monitor::new("api").every(secs(1)).outage_budget(secs(60));
    Run::new("two regions")
        .lanes(&clusters("east"), [2, 15, 16])
        .lanes(&clusters("west"), [15])
        .monitor(api, async move |_| {
            ensure!(start.elapsed().as_secs() != 4, "502 from the gateway");
            Ok(())
        })
        .cancel_on(sleep(secs(10)))
}

/// A lane that fails with a log of 30,000 lines, a long document, an image and 300 notes.
pub fn chatty(lane: &str) -> Run {
    let mut plan = Plan::<u8>::builder("chatty");
    plan.step("talk", async |cx| -> StepResult {
        let line =
            |n| format!("line {n} {}\n", if n % 1000 == 500 { "(disk full)" } else { "is fine" });
        cx.attach("server.log", (1..=30_000).map(line).collect::<String>());
        cx.attach("config.yaml", (1..=30_000).map(|n| format!("key{n}: 1\n")).collect::<String>());
        cx.attach(
            "pixel.gif",
            *b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;",
        );
        (1..=300).for_each(|n| cx.note(format!("remark {n}.")));
        bail!("too much talk")
    });
    Run::new("chatty").named_lanes(&plan.build().unwrap(), [(lane, 0)])
}

/// `diamond`, with the line that a capturing subscriber would have kept in the flaky lane.
pub async fn flaky_with_log() -> Report {
    edited(&diamond().await, |stored| {
        let lane = &mut stored["lanes"][2];
        let by = lane["failures"][0]["by"].clone();
        lane["logs"] = json!([
            { "at_ns": 4e9 as u64, "by": by, "level": "WARN", "target": "cloud", "text": "slow reply" }
        ]);
    })
}
