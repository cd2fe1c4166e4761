//! Errors in OpenAI's shape.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), param: None, code: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The message is the field's name followed by `problem`.
    pub fn field(name: &str, problem: impl Display) -> Self {
        Self::invalid(format!("`{name}` {problem}")).about(name)
    }

    pub fn unsupported(name: &str) -> Self {
        Self::field(name, "is not supported by this server; leave it out").coded("unsupported_parameter")
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping")
    }

    pub fn out_of_memory(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).coded("out_of_memory")
    }

    pub fn too_slow() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "the reply was given up, since it was not being read")
    }

    pub fn about(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    pub fn coded(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = json_response(self.status, &self.body());
        let mut add = |name, value| drop(response.headers_mut().insert(name, HeaderValue::from_static(value)));
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => add(header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => add(header::WWW_AUTHENTICATE, "Bearer"),
            _ => {}
        }
        response
    }
}

pub fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
