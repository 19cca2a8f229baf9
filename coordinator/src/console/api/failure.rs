//! Why a request was not carried out, as a status and a sentence.

use axum::{
    Json,
    extract::rejection::JsonRejection,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use keylane_service::{
    broker::BrokerError, client::ClientError, controls::ControlError, logs::LogError,
};
use serde_json::json;

pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn missing(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::TooOld(_) => Self::new(StatusCode::NOT_IMPLEMENTED, error),
            ClientError::Broker(BrokerError::Denied(_)) => {
                Self::new(StatusCode::NOT_IMPLEMENTED, error)
            }
            ClientError::Unconfirmed => Self::new(StatusCode::GATEWAY_TIMEOUT, error),
            ClientError::NoCoordinator(_) | ClientError::Refused(_) | ClientError::Broker(_) => {
                Self::unavailable(error)
            }
        }
    }
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Client(error) => error.into(),
            ControlError::Interrupted { .. } => Self::new(StatusCode::GATEWAY_TIMEOUT, error),
        }
    }
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Off(_) | LogError::Gone => Self::missing(error),
            LogError::Broker(error) if error.is_fatal() => Self::new(
                StatusCode::NOT_IMPLEMENTED,
                format!("this coordinator cannot read logs: {error}"),
            ),
            LogError::Broker(error) => Self::unavailable(error),
        }
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}
