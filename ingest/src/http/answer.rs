//! Every response that a sender can get.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header};
use http_body_util::Full;
use keylane_config::template::answer::CompiledAnswer;
use serde::Serialize;

use crate::access::Denial;

pub(super) type HttpResponse = Response<Full<Bytes>>;

#[derive(Debug, PartialEq)]
pub(super) enum RequestError {
    Malformed(&'static str),
    Denied(Denial),
    NoSuchPath,
    /// With the methods that the source takes.
    WrongMethod(Vec<Method>),
    /// It is a handshake, and its answer cannot be rendered.
    BadHandshake(String),
    TooSlow,
    TooLarge(u64),
    NoRoom,
}

impl From<Denial> for RequestError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl RequestError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) | Self::BadHandshake(_) => StatusCode::BAD_REQUEST,
            Self::Denied(Denial::Credentials(_) | Denial::Unsigned(_)) => StatusCode::UNAUTHORIZED,
            Self::Denied(Denial::ForeignPage) => StatusCode::FORBIDDEN,
            Self::NoSuchPath => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoRoom | Self::Denied(Denial::MissingSecret) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Malformed(why) => (*why).into(),
            Self::Denied(Denial::Credentials(why) | Denial::Unsigned(why))
            | Self::BadHandshake(why) => why.clone(),
            Self::Denied(Denial::ForeignPage) => {
                "a web page of another origin needs credentials; give the source a token".into()
            }
            Self::Denied(Denial::MissingSecret) => {
                "the ingest cannot read this source's secret, so it accepts nobody; retry".into()
            }
            Self::WrongMethod(methods) => format!(
                "send events to this source with {}, or add the method to its `methods`",
                joined(methods, " or ")
            ),
            Self::NoSuchPath => {
                "send events with POST or PUT to /in/SOURCE or /in/SOURCE/KEY".into()
            }
            Self::TooSlow => "the body came too slowly; send it again".into(),
            Self::TooLarge(limit) => format!(
                "the body, as sent or unpacked, is over {limit} bytes; send less, or raise \
                 `max_body` under [ingest]"
            ),
            Self::NoRoom => "neither the broker nor the spool can store the event; retry".into(),
        }
    }

    pub fn answer(&self) -> HttpResponse {
        let answer = json(self.status(), &serde_json::json!({ "error": self.reason() }));
        let header = match self {
            Self::Denied(Denial::Credentials(_) | Denial::Unsigned(_)) => {
                Some((header::WWW_AUTHENTICATE, "Basic realm=\"keylane\""))
            }
            Self::WrongMethod(methods) => return with_allow(answer, methods),
            Self::NoRoom | Self::Denied(Denial::MissingSecret) => Some((header::RETRY_AFTER, "5")),
            _ => None,
        };
        with_headers(answer, header)
    }
}

/// `ids` is for a batch, whose `id` is that of its first event.
pub(super) fn accepted(id: Option<&str>, ids: Option<&[String]>) -> HttpResponse {
    #[derive(Serialize)]
    struct Accepted<'a> {
        id: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ids: Option<&'a [String]>,
    }
    json(StatusCode::ACCEPTED, &Accepted { id, ids })
}

/// Answers OPTIONS. It allows a CloudEvents sender to deliver, and grants a browser nothing.
pub(super) fn options(cloud_events: bool, methods: &[Method]) -> HttpResponse {
    let grants = ["webhook-allowed-origin", "webhook-allowed-rate"];
    let grants = grants.map(|name| (HeaderName::from_static(name), "*"));
    let headers = grants.into_iter().filter(|_| cloud_events);
    with_allow(with_headers(HttpResponse::default(), headers), methods)
}

/// A source's own answer. It may repeat the sender's text, so a browser must not run it.
pub(super) fn configured(answer: &CompiledAnswer, body: String) -> HttpResponse {
    let mut response = HttpResponse::new(body.into());
    *response.status_mut() = answer.status;
    response.headers_mut().insert(header::CONTENT_TYPE, answer.content_type.clone());
    let guards = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    with_headers(response, guards)
}

fn with_allow(mut answer: HttpResponse, methods: &[Method]) -> HttpResponse {
    let allow = format!("{}, OPTIONS, HEAD", joined(methods, ", "));
    answer.headers_mut().insert(header::ALLOW, allow.parse().expect("methods are tokens"));
    answer
}

fn joined(methods: &[Method], separator: &str) -> String {
    Vec::from_iter(methods.iter().map(Method::as_str)).join(separator)
}

pub(super) fn json(status: StatusCode, value: &impl Serialize) -> HttpResponse {
    let mut body = serde_json::to_vec(value).expect("answers are plain data");
    body.push(b'\n');
    let mut answer = HttpResponse::new(body.into());
    *answer.status_mut() = status;
    with_headers(answer, [(header::CONTENT_TYPE, "application/json")])
}

fn with_headers(
    mut answer: HttpResponse,
    headers: impl IntoIterator<Item = (HeaderName, &'static str)>,
) -> HttpResponse {
    for (name, value) in headers {
        answer.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    answer
}
