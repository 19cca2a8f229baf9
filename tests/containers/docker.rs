//! Images, networks and containers, each removed when it is dropped.

use std::{
    io::ErrorKind,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use keylane_tests::{eventually, keylane, nats_server, patience, repository};
use testcontainers::{
    ContainerAsync, ContainerRequest, GenericImage, ImageExt, runners::AsyncRunner,
};

/// Why containers cannot run here, if they cannot.
pub fn missing() -> Option<&'static str> {
    if !cfg!(target_os = "linux") {
        return Some("the images are made of this machine's programs, which needs Linux");
    }
    if !Command::new("docker").arg("info").output().is_ok_and(|info| info.status.success()) {
        return Some("no Docker daemon answers");
    }
    let tini = Command::new("tini").arg("--version").output();
    tini.is_err_and(|error| error.kind() == ErrorKind::NotFound).then_some("tini is not installed")
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// For what testcontainers lacks: a second network, and leaving one.
fn docker(args: &[&str]) -> String {
    run(Command::new("docker").args(args))
}

fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("keylane-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

pub struct Images(String);

impl Images {
    pub fn build() -> Self {
        let images = Self(unique_name());
        let script = repository().join("scripts/test-images.sh");
        run(Command::new(script).arg(&images.0).arg(keylane()).arg(nats_server()));
        images
    }

    /// `keylane` or `nats`.
    pub fn get(&self, tag: &str) -> GenericImage {
        GenericImage::new(self.0.as_str(), tag)
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        let tags = ["keylane", "nats", "base"].map(|tag| format!("{}:{tag}", self.0));
        let _ = Command::new("docker").arg("rmi").args(tags).output();
    }
}

/// It leads nowhere but to its own containers.
pub struct Network(pub String);

impl Network {
    pub fn create() -> Self {
        let name = unique_name();
        docker(&["network", "create", "--internal", &name]);
        Self(name)
    }

    pub fn connect(&self, container: &Container, alias: &str) {
        docker(&["network", "connect", "--alias", alias, &self.0, container.inner.id()]);
    }

    pub fn disconnect(&self, container: &Container) {
        docker(&["network", "disconnect", &self.0, container.inner.id()]);
    }

    pub fn address_of(&self, container: &Container) -> String {
        let format = format!("{{{{(index .NetworkSettings.Networks {:?}).IPAddress}}}}", self.0);
        docker(&["inspect", "--format", &format, container.inner.id()])
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["network", "rm", &self.0]).output();
    }
}

/// A failed test prints the end of its log.
pub struct Container {
    name: String,
    inner: ContainerAsync<GenericImage>,
}

impl Container {
    pub async fn start(name: &str, request: ContainerRequest<GenericImage>) -> Self {
        let request = request.with_startup_timeout(patience()).with_host_config_modifier(|host| {
            host.publish_all_ports = Some(false);
            // The name of a node that is cut off is looked up nowhere else.
            host.dns = Some(vec!["127.0.0.1".into()]);
        });
        Self { name: name.into(), inner: request.start().await.unwrap() }
    }

    pub async fn log(&self) -> String {
        String::from_utf8_lossy(&self.inner.stderr_to_vec().await.unwrap()).into()
    }

    pub async fn logged(&self, text: &str) {
        let what = format!("{} to log `{text}`", self.name);
        eventually(&what, || async { self.log().await.contains(text) }).await;
    }

    /// Stops it as `docker stop` does, and returns its exit status.
    pub async fn stop(&self) -> Option<i64> {
        self.inner.stop_with_timeout(Some(patience().as_secs() as i32)).await.unwrap();
        self.inner.exit_code().await.unwrap()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = ["logs", "--tail", "25", self.inner.id()];
            let log = Command::new("docker").args(logs).output().map(|output| output.stderr);
            eprintln!("--- {}\n{}", self.name, String::from_utf8_lossy(&log.unwrap_or_default()));
        }
    }
}
