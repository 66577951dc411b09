//! The pages in real Chromium, through WebDriver.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";

struct Browser {
    driver: Served,
    session: String,
}

impl Browser {
    fn start() -> Self {
        let spawn = || Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        // It can exit as it starts, while other tests are taking ports.
        let driver = (0..3).find_map(|_| Served::if_started(spawn(), "successfully on port "));
        let mut browser = Self { driver: driver.expect("chromedriver did not start"), session: String::new() };
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1280,600",
            "--no-proxy-server",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let opened = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", opened["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let answer =
            self.driver.ask(&format!("POST /session{}{path}", self.session), "host: localhost", &body.to_string());
        assert_eq!(answer.status, 200, "{body}: {}", answer.body);
        serde_json::from_str::<Value>(&answer.body).unwrap()["value"].take()
    }

    fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// `$` finds an element.
    fn value(&self, expression: &str) -> Value {
        let script = format!("const $ = (selector) => document.querySelector(selector); return {expression}");
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    #[track_caller]
    fn sees(&self, condition: &str) {
        wait_until(|| self.value(&format!("Boolean({condition})")) == true);
    }

    fn click(&self, selector: &str) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/click"), json!({}));
    }

    fn press(&self, key: &str) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}));
    }

    fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params}));
    }

    #[track_caller]
    fn has_no_errors(&self) {
        assert_eq!(self.post("/se/log", json!({"type": "browser"})), json!([]));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.ask(&format!("DELETE /session{}", self.session), "host: localhost", "");
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_report_works_from_one_file_in_light_and_dark() {
    let (lab, browser) = (release::lab_with_release(), Browser::start());
    lab.run("report r --format html -o r.html").ok();
    browser.open(&format!("file://{}", lab.path("r.html").display()));
    let counts = "['.leaderboard .range', '.chart', '.chart circle', '.grid .square'].map((s) => document.querySelectorAll(s).length)";
    assert_eq!(browser.value(counts), json!([8, 3, 12, 192]));
    assert_eq!(browser.value("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
    let is_light = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] > 128";
    for (scheme, expected) in [("light", true), ("dark", false)] {
        browser.prefer(scheme);
        assert_eq!(browser.value(is_light), expected);
    }
    browser.has_no_errors();
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_run_is_read_from_the_grid_by_keyboard_and_beside_another() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 1) => say(UNRULY),
        (Role::Reporter, _) => report(&format!("{UNRULY} [E1-E2] [E 1]")),
        _ => models(request),
    });
    let lab = Lab::with(&server);
    panel(&lab, "out", "--controller none --controller mock/good").ok();
    let (viewer, browser) = (Served::viewer(&lab, "out"), Browser::start());
    browser.open(&viewer.url("/#type3/t/none/0"));
    browser.press(RIGHT);
    browser.press(ENTER);
    browser.sees("location.pathname.endsWith('/run/type3/t/mock+good/0') && document.readyState == 'complete'");
    for key in ["j", "j"] {
        browser.press(key);
    }
    browser.sees("document.activeElement.id == 's1-c2'");
    browser.press("o");
    browser.sees("$('#s1-c2 .packet') && $('#s1-c2 .diff .added')?.innerText.startsWith('+answer-1')");
    assert_eq!(browser.value("$('#s1-c2 .packet').textContent"), server.of(Role::Controller)[1].last());

    assert_eq!(
        browser.value("[...document.querySelectorAll('#s1-c2 .cite')].map((link) => link.text)"),
        json!(["E1", "E2"])
    );
    browser.click("#s1-c2 .cite:last-of-type");
    browser.sees("$('#s1-E2').open && $('#s1-E2').getBoundingClientRect().top < 100 && $('#s1-E2').getBoundingClientRect().top > 0");
    assert_eq!(browser.value("[$('#s1-E2 pre').textContent, $('img')]"), json!([UNRULY, null]));
    let shared = browser.value("location.href");
    browser.open("about:blank");
    browser.open(shared.as_str().unwrap());
    assert_eq!(browser.value("[$('#s1-E1').open, $('#s1-E2').open]"), json!([false, true]));

    browser.click(".chooser button");
    browser.sees("$('#b-s1-end')");
    let boxes = "['#a-s1-c1', '#b-s1-c1'].map((id) => $(id).getBoundingClientRect())";
    assert_eq!(browser.value(&format!("(([a, b]) => a.right <= b.left && a.top == b.top)({boxes})")), true);
    browser.has_no_errors();
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_static_site_is_read_with_no_server() {
    let server = Server::start(models);
    let lab = Lab::with(&server);
    panel(&lab, "out", "--controller none --controller mock/good").ok();
    lab.run("export out --format site -o site").ok();
    let browser = Browser::start();
    browser.open(&format!("file://{}#type3/t/none/0", lab.path("site/index.html").display()));
    browser.press(RIGHT);
    browser.press(ENTER);
    browser.sees("$('#s1-c2') && document.readyState == 'complete'");
    for key in ["j", "j"] {
        browser.press(key);
    }
    browser.sees("document.activeElement.id == 's1-c2'");
    browser.press("o");
    browser.sees("$('#s1-c2 .diff .added')?.innerText.startsWith('+answer-1')");
    assert_eq!(browser.value("$('#s1-c2 .packet').textContent"), server.of(Role::Controller)[1].last());
    browser.click(".crumbs a");
    browser.sees("$('.leaderboard') && document.activeElement.id == 'type3/t/mock+good/0'");
    browser.has_no_errors();
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_pages_follow_a_running_panel() {
    let allowed = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let gates = allowed.clone();
    let server = Server::start(move |request| {
        if request.role() == Role::Controller {
            wait_until(|| gates[request.turn()].load(Ordering::Relaxed));
        }
        models(request)
    });
    let (lab, browser) = (Lab::with(&server), Browser::start());
    let running = lab.spawn("run t --worker mock/worker --controller mock/good -k 1 -o out --sandbox host");
    wait_until(|| !server.of(Role::Controller).is_empty());
    let viewer = Served::viewer(&lab, "out");
    browser.open(&viewer.url("/run/type3/t/mock+good/0#s1-E1"));
    assert_eq!(browser.value("[$('.who .badge').innerText, $('#s1-c2')]"), json!(["› running", null]));
    allowed[0].store(true, Ordering::Relaxed);
    browser.sees("$('#s1-c2-packet')");
    assert_eq!(browser.value("[$('#s1-E1').open, document.activeElement.parentElement.id]"), json!([true, "s1-E1"]));
    browser.open(&viewer.url("/"));
    browser.sees("$('.grid .running')");
    allowed[1].store(true, Ordering::Relaxed);
    browser.sees("$('.grid .passed') && $('.leaderboard').innerText.includes('100.00%')");
    Ran::of(running).ok();
    browser.has_no_errors();
    drop(viewer);
    browser.sees("$('#connection').innerText == 'The viewer has stopped.'");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_evidence_of_a_race_grows_on_the_open_page() {
    use crate::race::{RACE, add_tasks, workers};

    let lab = Lab::with(&Server::start(workers));
    add_tasks(&lab, 0..4);
    lab.run(&format!("{RACE} -k 1 -o out")).ok();
    let viewer = Served::viewer(&lab, "out");
    let browser = Browser::start();
    browser.open(&viewer.url("/"));
    let lengths = "[...document.querySelectorAll('.race polyline')].map((line) => line.points.length)";
    let past_the_line = "[...document.querySelectorAll('.race circle')].map((end) => end.cy.baseVal.value < $('.decisive').y1.baseVal.value)";
    assert_eq!([browser.value(lengths), browser.value(past_the_line)], [json!([5, 5]), json!([false, false])]);
    lab.run(&format!("{RACE} -k 9 -n 1 -o out")).ok();
    browser.sees("$('.conclusion').innerText.startsWith('The winner is')");
    assert_eq!([browser.value(lengths), browser.value(past_the_line)], [json!([10, 10]), json!([false, true])]);
    assert_eq!(browser.value("document.querySelectorAll('.grid .square').length"), 18);
    assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.has_no_errors();
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_run_shows_its_checks_its_budget_and_its_members() {
    let (_server, lab) = crate::loop_options::varied_run();
    let (viewer, browser) = (Served::viewer(&lab, "out"), Browser::start());
    browser.open(&viewer.url("/run/type3/t/mock+boss/0"));
    let texts =
        |selector| browser.value(&format!("[...document.querySelectorAll('{selector}')].map((it) => it.textContent)"));
    assert_eq!(texts(".cycle .member"), json!(["default", "default", "strong", "default", "strong"]));
    assert_eq!(texts(".check .status"), json!(["exit 1", "exit 0", "exit 0"]));
    browser.click("#s1-c2-check2 summary");
    browser.sees("$('#s1-c2-check2').innerText.includes('wrong')");
    browser.sees("$('#s1-c2 .meter .of-worker').offsetWidth > 0");
    assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.has_no_errors();
}
