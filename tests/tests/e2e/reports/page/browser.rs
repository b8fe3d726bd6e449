//! Headless Chromium, driven through ChromeDriver with real key and mouse events.

use std::fs::File;
use std::process::Child;
use std::thread::{panicking, sleep};
use std::time::{Duration, Instant};

use emul_tests::{Scratch, available};
use minreq::Method;
use serde_json::{Value, json};

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(30);

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

/// What the tests' expressions can use.
const HELPERS: &str = "
    const all = (selector) => [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility());
    const one = (selector, text = '') => all(selector).find((it) => it.textContent.includes(text));
    const texts = (selector) => all(selector).map((it) => it.textContent);
    const text = (selector) => texts(selector)[0];
    const isInSight = (node) => {
        const { left, right, top, bottom } = node.getBoundingClientRect();
        return node.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
    };";

/// WebDriver's codes.
const KEYS: [(&str, &str); 13] = [
    ("Tab", "\u{e004}"),
    ("Enter", "\u{e007}"),
    ("Shift", "\u{e008}"),
    ("Esc", "\u{e00c}"),
    ("Space", "\u{e00d}"),
    ("End", "\u{e010}"),
    ("Home", "\u{e011}"),
    ("Left", "\u{e012}"),
    ("Up", "\u{e013}"),
    ("Right", "\u{e014}"),
    ("Down", "\u{e015}"),
    ("Plus", "+"),
    ("Minus", "-"),
];

/// Dropping it fails the test if the page has logged an error.
pub(super) struct Browser {
    driver: Child,
    url: String,
    /// Keeps the browser's files.
    _dir: Scratch,
}

/// Asks until the answer is good, or for too long, and returns the last.
fn await_answer<T>(ask: impl Fn() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let answer = ask();
        if is_good(&answer) || start.elapsed() > PATIENCE {
            return answer;
        }
        sleep(Duration::from_millis(20));
    }
}

impl Browser {
    /// `None` if it is not installed.
    pub(super) fn start(width: u32) -> Option<Self> {
        available("chromedriver", "chromium-driver").then_some(())?;
        let dir = Scratch::new();
        let log = File::create(dir.path().join("log")).unwrap();
        let mut driver = dir.command("chromedriver");
        let driver = driver.arg("--port=0").env("TMPDIR", dir.path()).stdout(log).spawn().unwrap();
        let port = || {
            let log = dir.read("log");
            Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        let port = await_answer(port, Option::is_some).expect("ChromeDriver has started");
        let mut browser =
            Self { driver, url: format!("http://127.0.0.1:{port}/session"), _dir: dir };

        // Chromium cannot have its sandbox as root.
        let sandbox = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let options = json!({ "args": Vec::from_iter(FLAGS.into_iter().chain(sandbox)) });
        let wanted =
            json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        // A window cannot be made as narrow as a phone.
        let size =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": size });
        browser.post("/goog/cdp/execute", command);
        Some(browser)
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = minreq::post(format!("{}{path}", self.url)).with_body(body.to_string());
        let response = request.with_timeout(4 * PATIENCE.as_secs()).send().unwrap();
        let mut answer: Value = serde_json::from_slice(response.as_bytes()).unwrap();
        assert_eq!(response.status_code, 200, "{body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    /// Loads a file afresh. Its name may be followed by `#` and a view.
    pub(super) fn open(&self, dir: &Scratch, name: &str) {
        self.post("/url", json!({ "url": "about:blank" }));
        self.post("/url", json!({ "url": format!("file://{}/{name}", dir.path().display()) }));
    }

    /// `back`, `forward` or `refresh`.
    pub(super) fn go(&self, button: &str) {
        self.post(&format!("/{button}"), json!({}));
    }

    #[track_caller]
    pub(super) fn evaluate(&self, expression: &str) -> Value {
        // Panes are drawn in the frame after they get their size.
        let script = format!(
            "{HELPERS} const frame = () => new Promise(requestAnimationFrame);
            return frame().then(frame).then(() => ({expression}));"
        );
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Waits for the page to agree.
    #[track_caller]
    pub(super) fn expect(&self, expression: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        let found = await_answer(|| self.evaluate(expression), |found| *found == expected);
        assert_eq!(found, expected, "{expression}");
    }

    /// Names of keys, such as `Down` and `Shift+Tab`, with spaces between. Other words are typed.
    pub(super) fn press(&self, keys: &str) {
        let code = |name: &str| KEYS.iter().find(|key| key.0 == name).map(|key| key.1.to_owned());
        let chords = keys.split(' ').flat_map(|word| match word.split('+').map(code).collect() {
            Some(chord) => vec![chord],
            None => word.chars().map(|letter| vec![letter.to_string()]).collect(),
        });
        let actions = chords.flat_map(|chord: Vec<String>| {
            let down = chord.iter().map(|key| json!({ "type": "keyDown", "value": key }));
            let up = chord.iter().rev().map(|key| json!({ "type": "keyUp", "value": key }));
            Vec::from_iter(down.chain(up))
        });
        self.act(json!({ "type": "key", "id": "keys", "actions": Value::from_iter(actions) }));
    }

    /// Presses Tab until the focus is on what `selector` matches.
    #[track_caller]
    pub(super) fn tab_to(&self, selector: &str) {
        let has_arrived = || {
            self.press("Tab");
            self.evaluate(&format!("document.activeElement.matches({})", json!(selector))) == true
        };
        assert!((0..60).any(|_| has_arrived()), "Tab does not reach {selector}");
    }

    /// Clicks the first element in sight that matches and has the text.
    #[track_caller]
    pub(super) fn click(&self, selector: &str, text: &str) {
        let element = self.evaluate(&format!("one({}, {})", json!(selector), json!(text)));
        let id = element.as_object().and_then(|it| it.values().next()?.as_str());
        let id = id.unwrap_or_else(|| panic!("no {selector} has `{text}`"));
        self.post(&format!("/element/{id}/click"), json!({}));
    }

    /// Drags from the middle of an element.
    pub(super) fn drag(&self, selector: &str, x: i32, y: i32) {
        let element = self.evaluate(&format!("one({})", json!(selector)));
        let actions = json!([
            { "type": "pointerMove", "origin": element, "x": 0, "y": 0 },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerMove", "origin": "pointer", "x": x, "y": y },
            { "type": "pointerUp", "button": 0 },
        ]);
        self.act(json!({ "type": "pointer", "id": "mouse", "actions": actions }));
    }

    fn act(&self, device: Value) {
        self.post("/actions", json!({ "actions": [device] }));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let log = (!panicking()).then(|| self.post("/se/log", json!({ "type": "browser" })));
        // The browser ends with its session.
        _ = minreq::Request::new(Method::Delete, &self.url).with_timeout(PATIENCE.as_secs()).send();
        _ = self.driver.kill().and_then(|()| self.driver.wait());
        assert!(log.as_ref().is_none_or(|log| *log == json!([])), "{log:?}");
    }
}
