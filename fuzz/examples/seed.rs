//! Fills `corpus/` with random scenarios, and with the reports and journals of their runs.

#[expect(dead_code, reason = "only the generator and the runner are needed")]
#[path = "../../tests/chaos/rig/mod.rs"]
mod rig;

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rig::{Clock, Scenario};

fn main() -> io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let (engine, load) = (corpus.join("engine"), corpus.join("load"));
    fs::create_dir_all(&engine)?;
    fs::create_dir_all(&load)?;

    let mut random = fastrand::Rng::with_seed(1);
    for seed in 0..300 {
        let mut bytes = vec![0; rig::BYTES.max(rig::suite::BYTES)];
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
    Ok(())
}
