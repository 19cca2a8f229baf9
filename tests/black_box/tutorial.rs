//! `docs/tutorial.md`, followed as it is written: each `sh` block is run, and must print the `text`
//! block behind it.

use std::fs;

use keylane_tests::{Output, Pipeline, Port, Signal, eventually, has_program, http, repository};

/// A block that starts so only looks. It is repeated until the pipeline has caught up with the page.
const REPORTS: [&str; 4] = ["cat sites/", "keylane history", "keylane dead list", "keylane logs"];

struct Step {
    script: String,
    shown: Option<String>,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => steps.push(Step { script: script.into(), shown: None }),
            ("text", shown) => {
                let earlier = steps.last_mut().unwrap().shown.replace(shown.into());
                assert_eq!(earlier, None, "two outputs for one command");
            }
            (other, _) => panic!("a {other:?} block would be neither run nor checked"),
        }
    }
    steps
}

/// Compares line by line. The widths of columns do not count, and `…` stands for any text.
fn fits(shown: &str, printed: &str) -> bool {
    let lines = |text: &str| {
        let words = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        Vec::from_iter(words.map(|words| words.join(" ")))
    };
    let (shown, printed) = (lines(shown), lines(printed));
    shown.len() == printed.len() && shown.iter().zip(&printed).all(|(a, b)| line_fits(a, b))
}

fn line_fits(shown: &str, printed: &str) -> bool {
    let Some((start, shown)) = shown.split_once('…') else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|rest| {
        (1..=rest.len()).filter_map(|at| rest.get(at..)).any(|end| line_fits(shown, end))
    })
}

/// As in a terminal, stderr is mixed with stdout.
async fn paste(pipeline: &Pipeline, script: &str) -> Output {
    let mut shell = pipeline.shell();
    pipeline.launch(shell.args(["-ec", &format!("exec 2>&1\n{script}")])).exited().await
}

#[tokio::test]
async fn the_tutorial_runs_and_prints_what_it_shows() {
    if !has_program("curl") || !has_program("openssl") {
        return;
    }
    let pipeline = Pipeline::without_broker("").await;
    fs::remove_file(pipeline.path("keylane.toml")).unwrap();
    // Only on a terminal does curl leave out its progress meter by itself.
    pipeline.write(".curlrc", "silent\nshow-error\n");
    pipeline.set_env("CURL_HOME", pipeline.dir());
    let [ingest, broker] = [Port::reserve(), Port::reserve()];
    pipeline.set_env("NATS_URL", format!("nats://{}", broker.addr()));
    let [listen, broker] = [&ingest, &broker].map(|port| port.addr().to_string());
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let mut dev = None;

    for Step { script, shown } in steps(&page.replace("localhost:7070", &listen)) {
        if script == "keylane dev\n" {
            let started = pipeline.spawn(&["dev", "--listen", &listen, "--broker", &broker]);
            let ready = page.split_once("is ready when it logs `").unwrap().1;
            started.logged(ready.split_once('`').unwrap().0).await;
            dev = Some(started);
        } else if REPORTS.iter().any(|start| script.starts_with(start)) {
            let shown = shown.expect("a report is there for its output");
            eventually(&format!("{script}to print\n{shown}"), || async {
                let output = paste(&pipeline, &script).await;
                let is_right = output.code == Some(0) && fits(&shown, &output.stdout);
                if is_right { Ok(()) } else { Err(output) }
            })
            .await;
        } else {
            let printed = paste(&pipeline, &script).await.expect(0).stdout;
            assert!(shown.is_none_or(|it| fits(&it, &printed)), "{script}printed\n{printed}");
        }
    }

    let dev = dev.expect("the page starts `keylane dev`");
    let console = dev.logged("the console is open").await.field("url");
    assert_eq!(http().get(console).send().await.unwrap().status(), 200);
    dev.signal_group(Signal::INT);
    dev.exited().await.expect(0);
    assert_eq!(pipeline.read("sites/blog/version"), "d4e5f6\n");
}
