//! An error as HTTP gives it, with Storm's body.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tine_engine::Error;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub message: String,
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
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Server Shutting Down")
    }

    pub fn body(&self) -> Value {
        let kind = match self.status.as_u16() {
            400 | 404 | 409 | 422 => "FAILED_REQUEST".into(),
            500 => "INTERNAL_ERROR".into(),
            503 => "SERVER_SHUTDOWN".into(),
            504 => "SERVER_TIMEOUT".into(),
            _ => self.status.to_string(),
        };
        json!({ "error": kind, "errorMessage": self.message })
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
            Error::Interrupted => return Self::shutting_down(),
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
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
