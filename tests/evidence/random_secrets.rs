//! No piece of a random secret is in any output, wherever it is put and wherever a cap cuts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde::{Deserialize, Serialize};

use crate::scratch::Scratch;
use crate::support::*;

/// No output has three of these letters in a row, so those give a leak away however it is escaped.
const LETTERS: &[u8] = b"QZXJ";
const SECRET: &str = "([QZXJ]{3,6}[ \"'/\\\\<&%+*é🔑\t\n]{0,2}){1,4}[QZXJ]{3,6}";

#[derive(Clone, Copy, Debug)]
enum Place {
    Message,
    Cause,
    Panic,
    SkipReason,
    KnownReason,
    Note,
    Mark,
    Artifact,
    BinaryArtifact,
    JsonArtifact,
    Hook,
    Cleanup,
    Task,
    Probe,
    ProbeAtTimeout,
    Busy,
    Monitor,
    Resource,
}

const PLACES: &[Place] = {
    use Place::*;
    &[
        Message,
        Cause,
        Panic,
        SkipReason,
        KnownReason,
        Note,
        Mark,
        Artifact,
        BinaryArtifact,
        JsonArtifact,
        Hook,
        Cleanup,
        Task,
        Probe,
        ProbeAtTimeout,
        Busy,
        Monitor,
        Resource,
    ]
};

/// Whose steps do the planting.
#[derive(Clone, Copy, Debug)]
enum Row {
    Lane,
    Setup,
    Child,
}

#[derive(Serialize, Deserialize)]
struct Bucket(String);

impl Resource for Bucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, _: laneway::Cx<()>) -> StepResult {
        bail!("{} is locked", self.0)
    }
}

/// As it is, as Rust and JSON quote it, in a URL, and then in base64 at each alignment.
fn spellings(secret: &str) -> Vec<String> {
    let in_url = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let (quoted, json) = (format!("{secret:?}"), serde_json::json!(secret).to_string());
    let plain = [secret.to_owned(), quoted, json, secret.bytes().map(in_url).collect()];
    let encoded = ["", "a", "ab"].map(|before| BASE64_STANDARD.encode(format!("{before}{secret}")));
    plain.into_iter().chain(encoded).collect()
}

async fn plant(cx: laneway::Cx<()>, place: Place, text: String) -> StepResult {
    let name = text.clone();
    let failing = move || end_with(0, text.clone().into());
    match place {
        Place::Message => bail!("{name}"),
        Place::Cause => return Err(StepError::from(name).context("outer")),
        Place::Panic => std::panic::resume_unwind(Box::new(name)),
        Place::SkipReason => return Err(StepError::skip_step(name)),
        Place::KnownReason => bail!("known"),
        Place::Note => cx.note(name),
        Place::Mark => cx.mark(name),
        Place::Artifact => cx.attach(&name, name.clone()),
        Place::BinaryArtifact => cx.attach("core", [b"\0\xff", name.as_bytes()].concat()),
        Place::JsonArtifact => cx.attach_json("state", &[name])?,
        Place::Hook => {
            cx.snapshot(name.clone(), async move |cx, _| {
                cx.attach(&name, name.clone());
                cx.highlight(name);
                failing().await
            });
            bail!("boom")
        }
        Place::Cleanup => cx.defer(name, move |_| failing()),
        Place::Task => cx.spawn(name, failing()).join().await?,
        Place::Probe => cx.wait(name, secs(2)).eventually(failing).await?,
        Place::ProbeAtTimeout => cx.wait(name, secs(99)).eventually(failing).await?,
        Place::Busy => {
            let busy = async || Ok(Observed::<()>::Busy(name.clone()));
            cx.wait("it", secs(2)).converge(busy, async || Ok(())).await?
        }
        Place::Monitor => {
            cx.monitor(Monitor::new(name).outage_budget(secs(2)).keep_going(), move |_| failing());
            after(3).await;
        }
        Place::Resource => cx.defer_removal(Bucket(name)).await?,
    }
    Ok(())
}

fn planting(row: Row, plants: Vec<(Place, String)>) -> Run {
    let mut plan = Plan::builder("plants");
    for (number, (place, text)) in plants.into_iter().enumerate() {
        let reason = text.clone();
        let step = plan
            .step(number.to_string(), move |cx| plant(cx, place, text))
            .needs_nothing()
            .keep_going()
            .timeout(secs(9));
        // A setup may have no known failure.
        if !matches!(row, Row::Setup) {
            step.known_failure(reason, |failure| failure.message() == "known");
        }
    }
    let plan = plan.build().unwrap();
    let lane = |plan: &Plan<()>| Run::new("run").named_lanes(plan, [("lane", ())]);
    let mut other = Plan::builder("other");
    match row {
        Row::Lane => lane(&plan),
        Row::Setup => {
            other.step("idles", |_| pass(0));
            lane(&other.build().unwrap()).setup(&plan)
        }
        Row::Child => {
            other.step("runs a child", move |cx| cx.run(lane(&plan)));
            lane(&other.build().unwrap())
        }
    }
}

/// The name and the content of each file under `folder`.
fn files(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => {
            let text = format!("{}\n{}", path.display(), String::from_utf8_lossy(&bytes));
            vec![(path, text)]
        }
        Err(_) => files(&path),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// Where `text` has three of the secret's letters, or the start or end of it in base64.
fn leak(text: &str, secret: &str) -> Option<usize> {
    let mut letters = 0;
    let in_letters = text.bytes().position(|byte| {
        letters = if LETTERS.contains(&byte) { letters + 1 } else { 0 };
        letters == 3
    });
    let spellings = spellings(secret);
    let encoded = spellings[4..].iter().filter(|one| one.len() >= 16);
    let mut pieces = encoded.flat_map(|one| [&one[4..12], &one[one.len() - 12..one.len() - 4]]);
    in_letters.or_else(|| pieces.find_map(|piece| text.find(piece)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_piece_of_a_secret_is_in_any_output(
        secret in SECRET,
        row in select(&[Row::Lane, Row::Setup, Row::Child][..]),
        plants in vec((select(PLACES), vec((0..7_usize, 0..40_usize), 1..8)), 1..6),
        caps in [20..400_usize, 20..400, 20..400],
    ) {
        let spellings = spellings(&secret);
        let padded = |(spelling, dots)| ".".repeat(dots) + spellings.get::<usize>(spelling).unwrap();
        let plants = plants.into_iter().map(|(place, parts)| (place, parts.into_iter().map(padded).collect()));
        let (dir, events) = (Scratch::new(), Arc::new(Mutex::new(String::new())));
        let (out, seen) = (dir.path("out"), events.clone());
        let run = planting(row, plants.collect())
            .redact(&secret)
            .limits(Limits::new().message_bytes(caps[0]).note_bytes(caps[1]).artifact_bytes(caps[2]))
            .observe(move |event| *seen.lock().unwrap() += &format!("{event:?}\n"))
            .report_dir(&out);
        #[cfg(all(feature = "html", feature = "junit"))]
        let run = run.html(out.join("report.html")).junit(out.join("junit.xml"));
        let ran = run.go();
        prop_assert_ne!(ran.stop_cause(), Some(StopCause::Refused), "{}", *ran);

        let mut outputs = files(&out);
        outputs.push(("the summary".into(), format!("{} {:?}", *ran, *ran)));
        outputs.push(("the events".into(), events.lock().unwrap().clone()));
        // The temporary folder has a random name.
        let folder = out.parent().unwrap().file_name().unwrap().to_str().unwrap();
        for (output, text) in outputs {
            let text = text.replace(folder, "");
            let before = |at: usize| String::from_utf8_lossy(&text.as_bytes()[at.saturating_sub(200)..=at]);
            prop_assert_eq!(leak(&text, &secret).map(before), None, "in {:?}", output);
        }
    }
}
