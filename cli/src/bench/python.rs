//! The action of the cases that measure a Python worker.

use anyhow::{Context, Result};
use tokio::process::Command;

use super::rig::Rig;

/// Writes the worker into the rig's folder, and returns a route's line for it.
pub async fn action(rig: &Rig, tasks: u32) -> Result<String> {
    // A version manager's wrapper takes longer to start than the interpreter behind it.
    let asked = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    let found = asked.await.ok().filter(|output| output.status.success());
    let found = found.context("this case needs python3; install it, or leave the case out")?;
    std::fs::write(rig.folder().join("nothing.py"), include_str!("nothing.py"))?;
    let exec = serde_json::json!([String::from_utf8_lossy(&found.stdout).trim(), "nothing.py"]);
    Ok(format!("worker = {{ exec = {exec}, tasks = {tasks} }}"))
}
