//! Where spans go and which are kept, by the config and the standard `OTEL_*` variables.

use std::{collections::BTreeMap, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use keylane_config::Config;
use percent_encoding::percent_decode_str;
use reqwest::Url;

#[derive(Clone, PartialEq)]
pub(super) struct Settings {
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub resource: BTreeMap<String, String>,
    pub sampler: Sampler,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sampler {
    /// Whether the sender's choice counts, if it made one.
    follows_parent: bool,
    ratio: f64,
}

impl Sampler {
    /// Every service comes to the same answer for a trace.
    pub fn keeps(self, trace: u128, parent_is_sampled: Option<bool>) -> bool {
        // Only the last seven bytes of a trace's id are sure to be random.
        let by_ratio = (trace % (1 << 56)) < (self.ratio * (1u64 << 56) as f64) as u128;
        parent_is_sampled.filter(|_| self.follows_parent).unwrap_or(by_ratio)
    }
}

impl Settings {
    /// `None` if tracing is off. An error names a variable, and never its value, which may be secret.
    pub fn read(
        config: &Config,
        role: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let otel =
            |name: &str| variable(&format!("OTEL_{name}")).filter(|it| !it.trim().is_empty());
        let exporter = |name: &str| {
            otel(&format!("EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| otel(&format!("EXPORTER_OTLP_{name}")))
        };
        let chosen =
            otel("TRACES_EXPORTER").map(|all| all.split(',').any(|it| it.trim() == "otlp"));
        if chosen == Some(false)
            || otel("SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
        {
            return Ok(None);
        }
        let url = match (&config.otlp, otel("EXPORTER_OTLP_TRACES_ENDPOINT")) {
            (Some(base), _) => with_path(base),
            (None, Some(whole)) => Url::parse(&whole).ok(),
            (None, None) => match otel("EXPORTER_OTLP_ENDPOINT") {
                Some(base) => with_path(&base),
                None if chosen.is_some() => with_path("http://localhost:4318"),
                None => return Ok(None),
            },
        };
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or("the OTEL_EXPORTER_OTLP endpoint is no HTTP URL; write http://HOST:4318")?;
        if config.otlp.is_none() && exporter("PROTOCOL").is_some_and(|it| !it.starts_with("http/"))
        {
            return Err("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf; \
                        or name the collector's HTTP port in telemetry.otlp"
                .into());
        }
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers =
            pairs(exporter("HEADERS")).and_then(|it| it.into_iter().map(header).collect());
        let timeout = exporter("TIMEOUT").map_or(Ok(10_000), |it| it.trim().parse::<u32>());
        let timeout = timeout.map_err(|_| "OTEL_EXPORTER_OTLP_TIMEOUT must be in milliseconds")?;
        let given = pairs(otel("RESOURCE_ATTRIBUTES"));
        let own = [
            ("service.name", "keylane"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("keylane.pipeline", &config.name),
            ("keylane.service", role),
        ];
        let resource = (own.into_iter().map(|(name, value)| (name.into(), value.into())))
            .chain(given.ok_or("OTEL_RESOURCE_ATTRIBUTES must be NAME=VALUE,NAME=VALUE")?)
            .chain(otel("SERVICE_NAME").map(|name| ("service.name".into(), name)));
        Ok(Some(Self {
            url,
            headers: headers.ok_or("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE,NAME=VALUE")?,
            // Zero means no limit.
            timeout: Duration::from_millis(if timeout == 0 { u32::MAX } else { timeout }.into()),
            resource: resource.collect(),
            sampler: sampler(otel("TRACES_SAMPLER"), otel("TRACES_SAMPLER_ARG"))?,
        }))
    }
}

/// Adds the path for traces, unless the URL has it.
fn with_path(base: &str) -> Option<Url> {
    let mut url = Url::parse(base).ok()?;
    let path = url.path().trim_end_matches('/').trim_end_matches("/v1/traces").to_owned();
    url.set_path(&(path + "/v1/traces"));
    Some(url)
}

fn pairs(list: Option<String>) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        Some((name.trim().into(), percent_decode_str(value.trim()).decode_utf8().ok()?.into()))
    };
    list.unwrap_or_default().split(',').filter(|it| !it.trim().is_empty()).map(pair).collect()
}

fn sampler(name: Option<String>, argument: Option<String>) -> Result<Sampler, &'static str> {
    let name = name.as_deref().unwrap_or("parentbased_always_on");
    let ratio = match name.trim_start_matches("parentbased_") {
        "always_on" => 1.0,
        "always_off" => 0.0,
        "traceidratio" => (argument.map_or(Some(1.0), |it| it.trim().parse().ok()))
            .filter(|ratio| (0.0..=1.0).contains(ratio))
            .ok_or("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")?,
        _ => {
            return Err("OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, \
                        with or without parentbased_");
        }
    };
    Ok(Sampler { follows_parent: name.starts_with("parentbased_"), ratio })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "EXPORTER_OTLP_ENDPOINT=http://a/base/";

    /// `variables` has `NAME=VALUE` for each, without the `OTEL_`.
    fn read(otlp: Option<&str>, variables: &[&str]) -> Result<Option<Settings>, String> {
        let config = Config { otlp: otlp.map(String::from), ..Config::default() };
        Settings::read(&config, "executor", |name| {
            let start = format!("{}=", name.strip_prefix("OTEL_")?);
            variables.iter().find_map(|it| it.strip_prefix(&start)).map(String::from)
        })
    }

    #[test]
    fn it_is_off_until_an_endpoint_is_named_and_the_config_s_comes_first() {
        let url = |otlp, variables: &[&str]| read(otlp, variables).unwrap().map(|it| it.url.into());
        let whole = "EXPORTER_OTLP_TRACES_ENDPOINT=http://b/t";
        assert_eq!(url(None, &["SERVICE_NAME=shop", "EXPORTER_OTLP_ENDPOINT="]), None::<String>);
        assert_eq!(url(None, &[ENDPOINT]).unwrap(), "http://a/base/v1/traces");
        assert_eq!(url(None, &[ENDPOINT, whole]).unwrap(), "http://b/t");
        assert_eq!(url(Some("http://c/v1/traces"), &[whole]).unwrap(), "http://c/v1/traces");
        for off in ["SDK_DISABLED=TRUE", "TRACES_EXPORTER=none"] {
            assert_eq!(url(Some("http://c"), &[off]), None);
        }
    }

    #[test]
    fn a_wrong_variable_is_named_without_its_value() {
        for (name, value) in [
            ("EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("EXPORTER_OTLP_HEADERS", "s3cret"),
            ("EXPORTER_OTLP_HEADERS", "a=s3cret%0A"),
            ("EXPORTER_OTLP_TIMEOUT", "10s"),
            ("RESOURCE_ATTRIBUTES", "s3cret"),
            ("TRACES_SAMPLER", "xray"),
        ] {
            let error = read(None, &[ENDPOINT, &format!("{name}={value}")]).err().unwrap();
            assert!(error.contains(name) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_sampler_follows_the_sender_only_if_it_is_parent_based() {
        let keeps = |name: &str, trace, parent| {
            sampler(Some(name.into()), Some("0.5".into())).unwrap().keeps(trace, parent)
        };
        assert!(keeps("traceidratio", 1, Some(false)) && !keeps("traceidratio", u128::MAX, None));
        assert!(!keeps("parentbased_always_on", 1, Some(false)));
        assert!(keeps("always_on", u128::MAX, None) && !keeps("always_off", 0, Some(true)));
    }
}
