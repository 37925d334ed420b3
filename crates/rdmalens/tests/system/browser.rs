//! Headless Chromium, driven through chromedriver on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

pub struct Browser {
    driver: Child,
    port: u16,
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Starts the browser. If it is not installed, this reports a skip and returns `None`, or
    /// panics in CI.
    pub fn start(test: &str) -> Option<Self> {
        let spawned = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let Ok(mut driver) = spawned else {
            lab::skip(test, "chromium and chromium-driver are not installed");
            return None;
        };
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| {
            line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok()
        });
        std::thread::spawn(|| lines.count());
        let profile = tempfile::tempdir().unwrap();
        let flags = format!(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --window-size=1000,800 --user-data-dir={}",
            profile.path().display()
        );
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<&str> = flags.split_whitespace().chain(as_root).collect();
        let mut browser =
            Self { driver, port: port.unwrap(), session: String::new(), _profile: profile };
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        });
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", made["sessionId"].as_str().unwrap());
        Some(browser)
    }

    fn send(&self, method: &str, path: &str, body: &str) -> std::io::Result<Value> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        let (session, length) = (&self.session, body.len());
        let request = format!(
            "{method} /session{session}{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes())?;
        let (mut answer, mut line, mut length) = (BufReader::new(stream), String::new(), 0);
        while answer.read_line(&mut line)? > 2 {
            let value =
                line.to_lowercase().strip_prefix("content-length:").map(|it| it.trim().parse());
            length = value.map_or(length, Result::unwrap);
            line.clear();
        }
        Ok(serde_json::from_reader::<_, Value>(answer.take(length))?["value"].take())
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let value = self.send("POST", path, &body.to_string()).unwrap();
        assert!(value.get("error").is_none(), "{path}: {value}");
        value
    }

    pub fn open(&self, page: &Path) {
        self.post("/url", json!({"url": "about:blank"}));
        self.requests();
        self.post("/url", json!({"url": format!("file://{}", page.display())}));
    }

    /// The value of a JavaScript expression.
    pub fn value(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Clicks with the mouse on the element that the JavaScript expression gives.
    pub fn click(&self, expression: &str) {
        let element = self.value(expression);
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/click"), json!({}));
    }

    /// `media` is `screen` or `print`, and `scheme` is `light` or `dark`.
    pub fn emulate(&self, media: &str, scheme: &str) {
        let params = json!({"media": media, "features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": params}),
        );
    }

    /// Returns the entries of one log that were added since the last call.
    fn log(&self, kind: &str) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": kind}));
        entries
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["message"].as_str().unwrap().into())
            .collect()
    }

    pub fn console(&self) -> Vec<String> {
        self.log("browser")
    }

    /// Returns the URLs that the browser requested since the last call, including the page's own.
    pub fn requests(&self) -> Vec<String> {
        let address = |entry: String| {
            let event = serde_json::from_str::<Value>(&entry).unwrap()["message"].take();
            let url = event["params"]["request"]["url"].as_str()?.to_owned();
            (event["method"] == "Network.requestWillBeSent").then_some(url)
        };
        self.log("performance").into_iter().filter_map(address).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.send("DELETE", "", "");
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
