//! A headless Chromium, driven over WebDriver.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use keylane_tests::{Port, Process, Signal, eventually, http, in_time};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const MISSING: &str = "no browser; install Debian's chromium-driver";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Process,
    session: String,
    _port: Port,
    _profile: TempDir,
}

impl Browser {
    /// `None` if there is no `chromedriver`.
    pub async fn start() -> Option<Self> {
        Command::new("chromedriver").arg("--version").output().ok()?;
        let (port, profile) = (Port::reserve(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.addr().port())).env("TMPDIR", profile.path());
        let driver = Process::spawn("chromedriver", &mut command);
        let base = format!("http://{}", port.addr());
        eventually("chromedriver", || http().get(format!("{base}/status")).send()).await;

        let args = [
            "--headless",
            "--window-size=1280,900",
            // Containers run as root, with little shared memory.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            // The browser then ends with its driver.
            "--remote-debugging-pipe",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({ "goog:chromeOptions": { "args": args } });
        let session = format!("{base}/session");
        let mut browser = Self { driver, session, _port: port, _profile: profile };
        let started = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", started.unwrap()["sessionId"].as_str().unwrap());
        Some(browser)
    }

    async fn call(&self, path: &str, request: Value) -> Result<Value, Value> {
        let sent = http().post(format!("{}{path}", self.session)).body(request.to_string()).send();
        let response = in_time("the browser", sent).await.unwrap();
        let worked = response.status().is_success();
        let mut answer: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        if worked { Ok(answer["value"].take()) } else { Err(answer["value"]["message"].take()) }
    }

    /// Chromium drops its requests whenever a network interface changes, as when Docker starts a
    /// container. So a page that lost a script is loaded again.
    pub async fn open(&self, url: &str) {
        let is_whole = "location.protocol != 'chrome-error:' && performance \
            .getEntriesByType('resource').every(it => it.responseStatus || !it.name.endsWith('.js'))";
        eventually("the page to load", || async {
            self.call("/url", json!({ "url": url })).await?;
            if self.eval(is_whole).await == true {
                return Ok(());
            }
            self.call("/url", json!({ "url": "about:blank" })).await?;
            Err(Value::from("a script was not loaded"))
        })
        .await;
    }

    /// The value of a JavaScript expression, awaited.
    pub async fn eval(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.call("/execute/sync", script).await.unwrap()
    }

    /// Waits until the page shows `text`.
    pub async fn sees(&self, text: &str) {
        eventually(&format!("the page to show {text:?}"), || async {
            let shown = self.eval("document.body.innerText").await;
            if shown.as_str().unwrap().contains(text) { Ok(()) } else { Err(shown) }
        })
        .await;
    }

    /// Clicks the link or button with this label, within the element that `within` is an XPath of.
    pub async fn click(&self, within: &str, label: &str) {
        let path = format!("{within}//*[self::a or self::button][text()='{label}']");
        self.act_on(&path, "click", json!({})).await;
    }

    /// Presses a control, and agrees when it asks.
    pub async fn control(&self, within: &str, label: &str) {
        self.click(within, label).await;
        self.click("//dialog", label).await;
    }

    /// Waits until a JavaScript expression is true.
    pub async fn until(&self, condition: &str) {
        eventually(condition, || async { self.eval(condition).await == true }).await;
    }

    pub async fn go_to(&self, page: &str) {
        self.eval(&format!("location.hash = '#/{page}'")).await;
    }

    pub async fn choose(&self, name: &str, option: &str) {
        let path = format!("//select[@name='{name}']/option[text()='{option}']");
        self.act_on(&path, "click", json!({})).await;
    }

    /// Saves a picture of the page if `KEYLANE_SCREENSHOTS` names a folder.
    pub async fn shoot(&self, name: &str) {
        let Ok(folder) = std::env::var("KEYLANE_SCREENSHOTS") else { return };
        let command =
            json!({ "cmd": "Page.captureScreenshot", "params": { "captureBeyondViewport": true } });
        let shot = self.call("/goog/cdp/execute", command).await.unwrap();
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(format!("{folder}/{name}.png"), png).unwrap();
    }

    pub async fn type_into(&self, id: &str, text: &str) {
        let path = format!("//input[@id='{id}']");
        self.act_on(&path, "value", json!({ "text": text })).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.call("/actions", json!({ "actions": [keyboard] })).await.unwrap();
    }

    /// Tries until the element is there: the page redraws itself all the time.
    async fn act_on(&self, path: &str, action: &str, request: Value) {
        eventually(&format!("a {action} on {path}"), || async {
            let found = self.call("/element", json!({ "using": "xpath", "value": path })).await?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
            self.call(&format!("/element/{id}/{action}"), request.clone()).await
        })
        .await;
    }

    pub async fn resize_to_a_phone(&self) {
        let screen =
            json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen });
        self.call("/goog/cdp/execute", command).await.unwrap();
    }

    /// Errors that the page has logged since the last call: exceptions and breaches of its policy.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.call("/se/log", json!({ "type": "browser" })).await.unwrap();
        let is_the_page_s = |entry: &&Value| {
            entry["level"] == "SEVERE" && !entry.to_string().contains("ERR_NETWORK_CHANGED")
        };
        log.as_array().unwrap().iter().filter(is_the_page_s).cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.signal_group(Signal::KILL);
    }
}
