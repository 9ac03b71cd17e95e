//! Just enough WebDriver to use a page in headless Chromium.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use laneway::Report;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const END: &str = "\u{e010}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    url: String,
    dir: TempDir,
}

impl Browser {
    pub fn showing(report: &Report) -> Self {
        let browser = Self::new();
        browser.show(report);
        browser
    }

    pub fn visiting(file: &Path) -> Self {
        let browser = Self::new();
        browser.visit(file);
        browser
    }

    fn new() -> Self {
        let mut command = Command::new("chromedriver");
        let driver = command.arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("chromedriver should be on the path");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| {
            line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok()
        });
        std::thread::spawn(move || lines.count());
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let url = format!("http://127.0.0.1:{}/session", port.expect("chromedriver should start"));
        let dir = tempfile::tempdir().unwrap();
        let mut browser = Self { driver, agent: config.build().into(), url, dir };

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--window-size=1400,1000",
        ];
        // Chromium does not start as root otherwise.
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            args.push("--no-sandbox");
        }
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn show(&self, report: &Report) {
        let file = self.dir.path().join("report.html");
        report.write_html(&file).unwrap();
        self.visit(&file);
    }

    pub fn visit(&self, file: &Path) {
        self.post("/url", json!({ "url": format!("file://{}", file.display()) }));
    }

    /// Goes to a fragment of the page, as typing it in the address would.
    pub fn open(&self, hash: &str) {
        self.eval(&format!("location.hash = {}", json!(hash)));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params });
        self.post("/goog/cdp/execute", command);
    }

    /// Prints, and gives the number of rows on paper and what it says of the others.
    pub fn print(&self) -> Value {
        let printed = "[document.querySelectorAll('.row').length, document.getElementById('unprinted').textContent]";
        self.eval(&format!("addEventListener('beforeprint', () => window.printed = {printed})"));
        // WebDriver's own command gives up after ten seconds, which a busy machine can need.
        let command = json!({ "cmd": "Page.printToPDF", "params": { "pageRanges": "1" } });
        self.post("/goog/cdp/execute", command);
        self.eval("window.printed")
    }

    pub fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        match self.try_post(path, &body) {
            Ok(value) => value,
            Err(error) => panic!("{path} {body}: {error}"),
        }
    }

    fn try_post(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let mut reply =
            self.agent.post(format!("{}{path}", self.url)).send(body.to_string()).unwrap();
        let text = reply.body_mut().read_to_string().unwrap();
        let value = serde_json::from_str::<Value>(&text).unwrap()["value"].take();
        if reply.status().is_success() { Ok(value) } else { Err(value) }
    }

    /// The value of an expression, once the page has settled and has logged no error.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let frame = "await new Promise(requestAnimationFrame);";
        let script = format!("{frame} {frame} return {expression}");
        let value = self.post("/execute/sync", json!({ "script": script, "args": [] }));
        assert_eq!(self.post("/se/log", json!({ "type": "browser" })), json!([]));
        value
    }

    /// The visible text of each element that matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!("{all}.filter((e) => e.checkVisibility()).map((e) => e.innerText)");
        serde_json::from_value(self.eval(&texts)).unwrap()
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, part: &str) {
        let text = self.texts(selector).join("\n");
        assert!(text.contains(part), "no {part:?} in {selector}:\n{text}");
    }

    /// Waits until the page has come to show that by itself.
    #[track_caller]
    pub fn comes_to_see(&self, selector: &str, part: &str) {
        let limit = Instant::now() + Duration::from_secs(60);
        while !self.texts(selector).join("\n").contains(part) && Instant::now() < limit {
            std::thread::sleep(Duration::from_millis(100));
        }
        self.sees(selector, part);
    }

    /// How far down the window the first element that matches begins.
    #[track_caller]
    pub fn top_of(&self, selector: &str) -> f64 {
        let top =
            format!("document.querySelector({}).getBoundingClientRect().top", json!(selector));
        self.eval(&top).as_f64().unwrap()
    }

    pub fn back(&self) {
        self.post("/back", json!({}));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        // Clear of the toolbar, which stays in view.
        self.eval(&format!(
            "document.querySelector({}).scrollIntoView({{ block: 'center' }})",
            json!(selector)
        ));
        self.eval("0");
        let click = || {
            let found =
                self.post("/element", json!({ "using": "css selector", "value": selector }));
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.try_post(&format!("/element/{id}/click"), &json!({})).err()
        };
        // A page that follows a run may draw the element anew between those two commands.
        let is_stale = |error: &Value| error["error"] == "stale element reference";
        let end = (0..20).map(|_| click()).find(|error| !error.as_ref().is_some_and(is_stale));
        assert_eq!(end, Some(None), "the click on {selector}");
    }

    pub fn double_click(&self, x: u32, y: u32) {
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        let (to, pause) = (
            json!({ "type": "pointerMove", "x": x, "y": y }),
            json!({ "type": "pause", "duration": 80 }),
        );
        let mouse =
            json!({ "type": "pointer", "id": "mouse", "actions": [to, down, up, pause, down, up] });
        self.post("/actions", json!({ "actions": [mouse] }));
    }

    /// Whether the element of that expression can be seen, somewhere along its left edge.
    #[track_caller]
    pub fn is_uncovered(&self, element: &str) -> bool {
        let judge = "(e, box = e.getClientRects()[0]) => [0.1, 0.5, 0.9].some((down) => \
            e.contains(document.elementFromPoint(box.left + 4, box.top + box.height * down)))";
        self.eval(&format!("({judge})({element})")) == true
    }

    pub fn press_in(&self, selector: &str, keys: &str) {
        self.click(selector);
        self.press(keys);
    }

    /// Types at whatever has the focus.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.url).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
