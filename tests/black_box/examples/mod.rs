//! The folders under examples/, run as their READMEs say.

mod alerts;
mod consul_watches;
mod flow_control;
mod groups;
mod ledger;
mod release_gate;
mod rules;
mod teams;
mod workers;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use keylane_tests::{Output, Pipeline, eventually, repository};

/// The example's files in a new folder, under `keylane dev` with these variables.
async fn example(name: &str, env: &[(&str, &str)]) -> Pipeline {
    let pipeline = Pipeline::without_broker("").await;
    copy(&repository().join("examples").join(name), Path::new(""), &pipeline);
    env.iter().for_each(|(name, value)| pipeline.set_env(name, value));
    pipeline.dev().await;
    pipeline
}

/// Leaves out the logs and data of a run in the example's own folder.
fn copy(from: &Path, to: &Path, pipeline: &Pipeline) {
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), to.join(entry.file_name()));
        if path.is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            copy(&path, &name, pipeline);
        } else if path.is_file() && path.extension().is_some_and(|extension| extension != "log") {
            pipeline.write(name.to_str().unwrap(), std::fs::read(&path).unwrap());
        }
    }
}

/// Runs one of the example's scripts with what `keylane` commands get.
async fn script(pipeline: &Pipeline, args: &[&str]) -> Output {
    pipeline.launch(pipeline.shell().args(args)).exited().await
}

/// Waits until a file of the example has at least this many lines, and returns them all.
async fn lines(pipeline: &Pipeline, file: &str, count: usize) -> Vec<String> {
    eventually(&format!("{count} lines in {file}"), || async {
        let lines: Vec<_> = pipeline.read(file).lines().map(String::from).collect();
        if lines.len() >= count { Ok(lines) } else { Err(lines) }
    })
    .await
}

/// Points a sender's config at the test's ingest.
fn redirect(pipeline: &Pipeline, file: &str) -> PathBuf {
    pipeline.write(file, pipeline.read(file).replace("http://127.0.0.1:7070", &pipeline.url("")))
}

/// The path of `consul` or `alertmanager`, or why there is none.
fn sender(name: &str) -> Result<String, String> {
    let output = Command::new(repository().join("scripts/sender.sh")).arg(name).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
