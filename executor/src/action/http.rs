//! The `http` action, which sends one request.

use std::{sync::OnceLock, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use keylane_config::{PassedHeaders, Secret, standard_webhooks, template::action::Value};
use keylane_model::{
    ActionResult,
    limits::{OUTPUT_BYTES, RESULT_BYTES},
    wire::{Task, Verdict},
};
use keylane_service::clock::wall_clock;
use reqwest::{
    Method, Response, StatusCode, Url,
    header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use sha2::Sha256;
use tokio::time::{Instant, timeout};

use super::{
    context::ActionContext, end::AttemptEnd, error_text::with_causes, retry_after,
    secrets::Secrets, stop::StopConditions,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an idle connection is used again.
const REUSE_FOR: Duration = Duration::from_secs(90);
/// The same for actions that are not idempotent. A server that closes an idle connection just as a
/// request is sent would hold a key, and few servers close one this soon.
const REUSE_SAFELY_FOR: Duration = Duration::from_millis(900);
/// With these a gateway says that its own request was dropped or timed out.
const NO_ANSWER_BEHIND_GATEWAY: [StatusCode; 2] =
    [StatusCode::BAD_GATEWAY, StatusCode::GATEWAY_TIMEOUT];
/// The most header lines in a response. The client's own limit of 100 would turn a success into a
/// failure, and so repeat the request.
const RESPONSE_HEADERS: usize = 4096;
/// The status alone decides the result, so only this much of a response's body is read, for at most
/// [`RESPONSE_TIME`].
const RESPONSE_BYTES: usize = 1 << 20;
const RESPONSE_TIME: Duration = Duration::from_secs(2);
/// The same where the body is the action's result.
const RESULT_TIME: Duration = Duration::from_secs(30);

pub(super) struct HttpCall<'a> {
    pub url: Value,
    pub method: String,
    pub passed: &'a PassedHeaders,
    pub headers: Vec<(String, Value)>,
    pub body: Option<String>,
    pub sign: Vec<Secret>,
}

/// Each is made on first use, since loading the system's certificates takes time and memory.
#[derive(Default)]
pub(super) struct HttpClient {
    idempotent: OnceLock<Result<reqwest::Client, String>>,
    not_idempotent: OnceLock<Result<reqwest::Client, String>>,
}

impl HttpClient {
    pub async fn send(
        &self,
        request: HttpCall<'_>,
        context: ActionContext<'_>,
        stops: &StopConditions<'_>,
        secrets: &mut Secrets,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let task = context.task;
        let client = match task.idempotent {
            true => self.idempotent.get_or_init(|| connect(REUSE_FOR)),
            false => self.not_idempotent.get_or_init(|| connect(REUSE_SAFELY_FOR)),
        };
        let client = client.as_ref().map_err(AttemptEnd::failed)?;
        let request = build(client, request, context, secrets)?;
        let keep = secrets.to_keep(OUTPUT_BYTES);
        let exchange = async {
            let began = Instant::now();
            let (is_known, ended) = match request.send().await {
                Ok(response) => (
                    !NO_ANSWER_BEHIND_GATEWAY.contains(&response.status()),
                    read(response, keep, task.keeps_result, body_read_time(task, stops, began))
                        .await,
                ),
                Err(error) => (
                    // These two come before the request's first byte is sent.
                    error.is_builder() || error.is_connect(),
                    // The URL may be a secret, or hold one.
                    AttemptEnd::failed(with_causes(&error.without_url())),
                ),
            };
            if is_known { ended } else { ended.in_doubt(task) }
        };
        stops.before_start(async { Ok(()) }).await?;
        Ok(stops.enforce(exchange).await)
    }
}

fn connect(reuse_for: Duration) -> Result<reqwest::Client, String> {
    keylane_service::process::install_tls_provider();
    let builder = || {
        reqwest::Client::builder()
            .user_agent(concat!("keylane/", env!("CARGO_PKG_VERSION")))
            // A redirect would carry the body and the secrets where the config never said.
            .redirect(redirect::Policy::none())
            .http1_max_headers(RESPONSE_HEADERS)
            // A malformed header line must not hide the status.
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(reuse_for)
    };
    let client = builder().build().or_else(|error| {
        let error = with_causes(&error);
        tracing::warn!(error, "no CA certificates, so only http:// works; install ca-certificates");
        builder().tls_certs_only([]).build()
    });
    client.map_err(|error| format!("cannot set up HTTP: {}", with_causes(&error)))
}

pub(super) fn carries_body(method: &str) -> bool {
    !matches!(method, "GET" | "HEAD")
}

fn build(
    client: &reqwest::Client,
    request: HttpCall<'_>,
    mut context: ActionContext<'_>,
    secrets: &mut Secrets,
) -> Result<reqwest::RequestBuilder, AttemptEnd> {
    let is_secret = matches!(request.url, Value::Secret(_));
    let url = Url::parse(&secrets.resolve(request.url)?)
        .map_err(|error| AttemptEnd::failed(format!("`url` is not valid: {error}")))?;
    if is_secret {
        // Mask the parts of a secret URL too, because servers quote them in their errors.
        let parts = url.path().split('/').chain(url.password());
        let query = url.query().into_iter().flat_map(|query| query.split(['&', '=']));
        parts.chain(query).chain([url.path()]).for_each(|part| secrets.add_part(part));
    }
    let method = Method::from_bytes(request.method.as_bytes())
        .map_err(|_| AttemptEnd::for_good("`method` is not an HTTP method"))?;
    let has_body = request.body.is_some() || carries_body(&request.method);
    context.replace_body(request.body);
    let body = context.payload.bytes.clone();

    let mut headers = HeaderMap::new();
    for (name, value) in context.passed(request.passed) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.append(name, value);
        }
    }
    let mut set = |name: &str, value: &str| match (
        HeaderName::from_bytes(name.as_bytes()),
        HeaderValue::from_bytes(value.as_bytes()),
    ) {
        (Ok(name), Ok(value)) => {
            headers.insert(name, value);
            Ok(())
        }
        _ => Err(AttemptEnd::for_good(format!("the header {name} holds a control character"))),
    };
    context.headers().try_for_each(|(name, value)| set(name, &value))?;
    for (name, value) in request.headers {
        set(&name, &secrets.resolve(value)?)?;
    }
    if !request.sign.is_empty() {
        let (id, seconds) = (context.idempotency_key(), (wall_clock().0 / 1_000_000).to_string());
        let mut signatures = Vec::new();
        for secret in &request.sign {
            let key = signing_key(secret, secrets).map_err(AttemptEnd::failed)?;
            signatures.push(signature(&key, &id, &seconds, &body));
        }
        set("webhook-signature", &signatures.join(" "))?;
        set("webhook-id", &id)?;
        set("webhook-timestamp", &seconds)?;
    }
    if has_body {
        // Send the length of an empty body too, because some servers answer 411 without it.
        headers.insert(CONTENT_LENGTH, body.len().into());
    }
    Ok(client.request(method, url).headers(headers).body(body))
}

pub(super) fn signing_key(secret: &Secret, secrets: &mut Secrets) -> Result<Vec<u8>, String> {
    standard_webhooks::key(&secrets.read(secret)?).ok_or_else(|| {
        "`sign` must be base64, with or without `whsec_` before it; \
         make one with `openssl rand -base64 32`"
            .into()
    })
}

/// Signs a request by the Standard Webhooks specification.
fn signature(key: &[u8], id: &str, seconds: &str, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{seconds}.").as_bytes());
    mac.update(body);
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

/// Whether a status says that the request itself is at fault.
pub(super) fn fails_for_good(status: u16) -> bool {
    matches!(status, 400 | 410 | 413 | 415 | 422)
}

fn end_from_status(response: &Response) -> AttemptEnd {
    let status: StatusCode = response.status();
    let error = match status.is_redirection() {
        true => format!("HTTP {status}; redirects are not followed, so give the final `url`"),
        false => format!("HTTP {status}"),
    };
    if status.is_success() {
        AttemptEnd::done()
    } else if fails_for_good(status.as_u16()) {
        AttemptEnd::for_good(error)
    } else {
        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        let retry_after = retry_after::read(header, wall_clock());
        AttemptEnd::new(Verdict::Failed { retry_after }, error)
    }
}

/// How long a response's body is read. It must end before the `timeout` does, since that would make
/// an action that has finished run again.
fn body_read_time(task: &Task, stops: &StopConditions, began: Instant) -> Duration {
    let most = if task.keeps_result { RESULT_TIME } else { RESPONSE_TIME };
    stops
        .timeout()
        .map_or(most, |timeout| most.min(timeout.saturating_sub(began.elapsed()) * 9 / 10))
}

/// The output is the last `keep` bytes of what was read.
async fn read(
    mut response: Response,
    keep: usize,
    wants_result: bool,
    time: Duration,
) -> AttemptEnd {
    let ended = end_from_status(&response);
    let (mut kept, mut read) = (Vec::new(), 0);
    let most = if wants_result { keep.max(RESULT_BYTES + 1) } else { keep };
    let reading = async {
        while read < RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            read += chunk.len();
            kept.extend_from_slice(&chunk);
            kept.drain(..kept.len().saturating_sub(most));
        }
        reqwest::Result::Ok(())
    };
    let (is_whole, kept) = (matches!(timeout(time, reading).await, Ok(Ok(()))), Bytes::from(kept));
    let result = wants_result.then(|| match is_whole || read > RESULT_BYTES {
        true => ActionResult::new(kept.clone())
            .with_labels(|name| response.headers().get(name)?.to_str().ok()),
        false => {
            ActionResult::missing(format!("the response broke off or stalled after {read} bytes"))
        }
    });
    ended.with_output(kept.slice(kept.len().saturating_sub(keep)..)).with_result(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_matches_openssl() {
        // printf 'id.1700000000.{}' | openssl dgst -sha256 -hmac key -binary | base64
        let key = signing_key(&Secret::Literal("whsec_a2V5".into()), &mut Secrets::default());
        let signed = signature(&key.unwrap(), "id", "1700000000", b"{}");
        assert_eq!(signed, "v1,/Hqug/JsMUvI3mrKxx95W1oU9WZJN5/KNqtUvtF4fLc=");
    }
}
