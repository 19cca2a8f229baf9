//! Removing what bridges left on users' streams.

use keylane_config::{Bridge, Config};
use keylane_service::broker::{Broker, BrokerError, Consumer, ConsumerInfo, code};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::consumer::{bucket_stream, is_ours};

/// Removes the consumers of the pipeline's bridges, past and present, and gives each as
/// `STREAM/CONSUMER`. A user who may not list streams gets those that `config` names.
pub async fn remove_bridge_consumers(
    broker: &Broker,
    config: &Config,
) -> Result<Vec<String>, BrokerError> {
    let bridged = |bridge: &Bridge| match bridge {
        Bridge::Stream { stream, .. } => Some(stream.clone()),
        Bridge::Kv { bucket, .. } => Some(bucket_stream(bucket)),
        Bridge::Subject(_) | Bridge::Cron { .. } => None,
    };
    let bridges = config.sources.values().filter_map(|source| source.bridge.as_ref());
    let named: Vec<_> = bridges.filter_map(bridged).collect();
    let streams = match list(broker, "STREAM.NAMES", "streams").await {
        Err(BrokerError::Denied(_)) => named.clone(),
        all => all?,
    };
    let mut removed = Vec::new();
    for stream in streams {
        let call = format!("CONSUMER.LIST.{stream}");
        let consumers: Vec<ConsumerInfo> = match list(broker, &call, "consumers").await {
            Err(error) if error.code() == Some(code::STREAM_NOT_FOUND) => continue,
            Err(BrokerError::Denied(_)) if !named.contains(&stream) => continue,
            other => other?,
        };
        for consumer in consumers.iter().filter(|consumer| is_ours(broker, consumer)) {
            Consumer::new(broker, &stream, &consumer.name).delete().await?;
            removed.push(format!("{stream}/{}", consumer.name));
        }
    }
    Ok(removed)
}

/// Every page of a listing.
async fn list<T: DeserializeOwned>(
    broker: &Broker,
    call: &str,
    field: &str,
) -> Result<Vec<T>, BrokerError> {
    let mut all = Vec::new();
    loop {
        let page: Value = broker.api(call, json!({ "offset": all.len() })).await?;
        let found = Option::<Vec<T>>::deserialize(&page[field])
            .map_err(|error| BrokerError::Unreachable(format!("a garbled listing: {error}")))?;
        let before = all.len();
        all.extend(found.into_iter().flatten());
        if all.len() == before || all.len() as u64 >= page["total"].as_u64().unwrap_or(0) {
            return Ok(all);
        }
    }
}
