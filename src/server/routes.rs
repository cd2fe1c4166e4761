//! The paths, and a request's way from the socket to the service.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::answer::Answer;
use super::error::{ApiError, json_response};
use super::request::{CompletionRequest, Kind};
use super::sink::Log;
use super::{Guard, Model};
use crate::service::Service;

const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
const HEALTH: &str = "/health";

/// What all requests share.
#[derive(Clone)]
pub struct AppState {
    /// Empty while it loads.
    pub model: watch::Receiver<Option<Arc<Model>>>,
    pub service: Arc<Service>,
    pub log: Log,
    /// One for each request that runs or waits.
    pub tickets: Arc<Semaphore>,
}

pub fn router(state: AppState, guard: Guard) -> Router {
    let missing = |status| {
        move |body| async move {
            let message = "this server has POST /v1/chat/completions and /v1/completions, GET /v1/models and /health";
            refuse(body, ApiError::new(status, message)).await
        }
    };
    let guard = Arc::new(guard);
    // Every origin that gets this far has passed the guard. A preflight has no key, so it comes before that check.
    let cors =
        CorsLayer::new().allow_origin(AllowOrigin::mirror_request()).allow_headers(AllowHeaders::mirror_request());
    // A request passes the layers from the last to the first.
    Router::new()
        .route("/v1/chat/completions", post(|State(state), body| complete(state, Kind::Chat, body)))
        .route("/v1/completions", post(|State(state), body| complete(state, Kind::Text, body)))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route(HEALTH, get(health))
        .fallback(missing(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(missing(StatusCode::METHOD_NOT_ALLOWED))
        .layer(from_fn_with_state(guard.clone(), check_key))
        .layer(cors)
        .layer(from_fn_with_state(guard, check_source))
        .with_state(state)
}

async fn check_source(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.check_source(request.headers()) {
        Err(error) => refuse(request.into_body(), error).await,
        Ok(()) => next.run(request).await,
    }
}

async fn check_key(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.check_key(request.headers()) {
        Err(error) if request.uri().path() != HEALTH => refuse(request.into_body(), error).await,
        _ => next.run(request).await,
    }
}

async fn refuse(body: Body, error: ApiError) -> Response {
    let _ = read(body, 0).await;
    error.into_response()
}

/// Reads to the end even past the `limit`: a client that is still sending would see a reset in place of the error.
async fn read(body: Body, limit: usize) -> Result<Vec<u8>, ApiError> {
    let gather = async {
        let mut pieces = body.into_data_stream();
        let mut bytes = Some(Vec::new());
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(ApiError::invalid)?;
            bytes.take_if(|bytes| bytes.len() + piece.len() > limit);
            if let Some(bytes) = &mut bytes {
                bytes.extend_from_slice(&piece);
            }
        }
        let message = || format!("the request is larger than {} MiB; shorten it", limit >> 20);
        bytes.ok_or_else(|| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message()))
    };
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request took too long to arrive");
    tokio::time::timeout(BODY_TIME, gather).await.map_err(late)?
}

impl AppState {
    async fn loaded(&mut self) -> Result<Arc<Model>, ApiError> {
        self.model.wait_for(Option::is_some).await.ok().and_then(|model| model.clone()).ok_or_else(ApiError::stopping)
    }

    async fn describe(&mut self) -> Result<Value, ApiError> {
        let Model { name, loaded, .. } = &*self.loaded().await?;
        let context = loaded.info.context;
        Ok(json!({"id": name, "object": "model", "created": 0, "owned_by": "llamatty", "max_model_len": context}))
    }
}

async fn complete(mut state: AppState, kind: Kind, body: Body) -> Result<Response, ApiError> {
    let mut completion = CompletionRequest::parse(kind, &read(body, MAX_BODY_BYTES).await?)?;
    let ticket = state.tickets.clone().try_acquire_owned().map_err(|_| {
        let message = "the queue is full; try again shortly, or start the server with a larger --queue";
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).coded("rate_limit_exceeded")
    })?;
    let model = state.loaded().await?;
    // Tokenizing goes on even if the client leaves, so it holds the ticket.
    let shared = model.clone();
    let tokenized = tokio::task::spawn_blocking(move || {
        shared.prompts(&mut completion).map(|prompts| (completion, prompts, ticket))
    });
    let (completion, prompts, ticket) = tokenized.await.map_err(ApiError::internal)??;
    Answer::start(state, model, &completion, &prompts, ticket).respond().await
}

async fn models(State(mut state): State<AppState>) -> Result<Response, ApiError> {
    Ok(json_response(StatusCode::OK, &json!({"object": "list", "data": [state.describe().await?]})))
}

async fn model(
    State(mut state): State<AppState>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Response, ApiError> {
    let Path(name) = name.map_err(ApiError::invalid)?;
    let model = state.loaded().await?;
    tokio::task::spawn_blocking(move || model.names.check(&name)).await.map_err(ApiError::internal)??;
    Ok(json_response(StatusCode::OK, &state.describe().await?))
}

async fn health(State(state): State<AppState>) -> Response {
    match *state.model.borrow() {
        Some(_) => json_response(StatusCode::OK, &json!({"status": "ok"})),
        None => json_response(StatusCode::SERVICE_UNAVAILABLE, &json!({"status": "loading"})),
    }
}
