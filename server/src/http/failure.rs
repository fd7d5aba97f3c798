//! An error as HTTP gives it, with Storm's body.

use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tine_engine::Error;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub message: String,
}

/// Storm's `DRPCExceptionType`, with its Thrift values.
#[derive(serde::Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Kind {
    InternalError = 0,
    ServerShutdown = 1,
    ServerTimeout = 2,
    FailedRequest = 3,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn busy(why: String) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, format!("the server is at its limit: {why}; try again"))
    }

    pub fn shutting_down() -> Self {
        Self::unavailable("Server Shutting Down")
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn bug() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the request met a bug in the server")
    }

    pub fn kind(&self) -> Kind {
        match self.status.as_u16() {
            503 => Kind::ServerShutdown,
            504 => Kind::ServerTimeout,
            500.. => Kind::InternalError,
            _ => Kind::FailedRequest,
        }
    }

    pub fn body(&self) -> Value {
        // Storm names a request that it refused outright by its status.
        let is_refusal = self.status.is_client_error() && ![400, 404, 409, 422].contains(&self.status.as_u16());
        let error = if is_refusal { json!(self.status.to_string()) } else { json!(self.kind()) };
        json!({ "error": error, "errorMessage": self.message })
    }

    /// The whole response, for a connection on which no request could be read.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = self.body().to_string();
        let headers = format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
        format!("HTTP/1.1 {}\r\n{headers}\r\n\r\n{body}", self.status).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Statement(_) | Error::Failed(_) | Error::Source { .. } => StatusCode::BAD_REQUEST,
            Error::Aborted | Error::Cancelled => StatusCode::BAD_REQUEST,
            Error::Conflict(_) | Error::Lagged { .. } => StatusCode::CONFLICT,
            Error::KeyReused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::TimedOut => return Self::new(StatusCode::GATEWAY_TIMEOUT, "Timed Out"),
            Error::Interrupted => return Self::shutting_down(),
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<tine_cluster::Error> for Failure {
    fn from(error: tine_cluster::Error) -> Self {
        match error {
            tine_cluster::Error::Outage(cause) => Self::unavailable(cause),
            tine_cluster::Error::Refused(cause) => Self::bad_request(cause),
        }
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = json_response(self.body().to_string());
        *response.status_mut() = self.status;
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// A 200 whose body is JSON already.
pub(crate) fn json_response(body: String) -> Response {
    let mut response = Response::new(Body::from(body));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    response
}
