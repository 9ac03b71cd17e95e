//! Fills `corpus/` with random scenarios, the reports and journals of their runs, ledgers and saved steps.

#[expect(dead_code, unused_imports, reason = "only the generator and the runner are needed")]
#[path = "../../tests/chaos/rig/mod.rs"]
mod rig;

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rig::{Clock, Scenario};
use serde_json::json;

fn main() -> io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let (engine, load) = (corpus.join("engine"), corpus.join("load"));
    fs::create_dir_all(&engine)?;
    fs::create_dir_all(&load)?;
    let sweep = corpus.join("sweep");
    fs::create_dir_all(&sweep)?;

    let mut random = fastrand::Rng::with_seed(1);
    for seed in 0..300 {
        let mut bytes = vec![0; rig::BYTES.max(rig::suite::BYTES).max(rig::oracle::BYTES)];
        random.fill(&mut bytes);
        fs::write(engine.join(format!("seed-{seed}")), &bytes)?;

        // With a folder, artifacts are stored by path. Without one, they are in the report.
        let mut scenario = Scenario::from_bytes(&bytes);
        scenario.policy.report_dir = seed % 3 > 0;
        let record = rig::run(&Arc::new(scenario), Clock::Paused);
        let stored = match (&record.folder, seed % 3) {
            (Some(folder), 1) => fs::read(folder.path().join("report.json"))?,
            (Some(folder), _) => fs::read(folder.path().join("events.jsonl"))?,
            (None, _) => serde_json::to_vec(&record.report)?,
        };
        // Small inputs mutate faster, and to more effect.
        if stored.len() <= 16 << 10 {
            fs::write(load.join(format!("seed-{seed}")), stored)?;
        }
    }
    for seed in 0..50 {
        fs::write(sweep.join(format!("seed-{seed}")), ledger(&mut random))?;
    }
    fs::create_dir_all(corpus.join("state"))?;
    let steps = include_str!("../../tests/resume/format-1/state/steps.jsonl");
    let is_plain = |line: &&str| !line.contains("resources") && !line.contains("group");
    let plain: String = steps.split_inclusive('\n').filter(is_plain).collect();
    fs::write(corpus.join("state/whole"), steps)?;
    fs::write(corpus.join("state/plain"), plain)
}

/// A ledger as a run writes it, or as a kill or an editor leaves it.
fn ledger(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut lines = vec![json!({"event": "opened", "format": 1, "program": "e2e"})];
    for id in 0..random.u64(1..8) {
        lines.push(json!({
            "event": "registered",
            "id": id,
            "lane": format!("plan/{}", random.u8(1..4)),
            "stage": random.u8(0..6),
            "kind": random.choice(["bucket", "bucket", "bucket", "queue"]),
            "description": random.choice([json!("logs"), json!(id), json!({"zone": ["é", 1.5]})]),
            "label": random.bool().then_some("the logs"),
        }));
        if random.u8(0..3) == 0 {
            lines.push(json!({"event": "removed", "id": random.u64(0..=id)}));
        }
    }
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    match random.u8(0..6) {
        0 => text.as_bytes()[..random.usize(..text.len())].to_vec(),
        1 => lines.iter().flat_map(|line| format!("{line:#}\r\n").into_bytes()).collect(),
        2 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.into_bytes(),
    }
}
