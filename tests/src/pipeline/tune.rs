//! Changes to the pipeline's streams.

use serde_json::{Value, json};

use super::Pipeline;

impl Pipeline {
    /// Edits a stream's cap as an operator would. Below what it holds, the broker drops messages.
    pub async fn set_cap(&self, label: &str, bytes: u64) {
        let name = self.stream(label).await.cached_info().config.name.clone();
        let jetstream = self.jetstream().await;
        let mut info: Value =
            jetstream.request(format!("STREAM.INFO.{name}"), &json!({})).await.unwrap();
        info["config"]["max_bytes"] = bytes.into();
        let updated: Value =
            jetstream.request(format!("STREAM.UPDATE.{name}"), &info["config"]).await.unwrap();
        assert_eq!(updated["config"]["max_bytes"], bytes, "{updated}");
    }
}
