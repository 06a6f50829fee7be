//! HTTP routes: the static assets and the JSON API that the script calls.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, header},
    middleware::from_fn_with_state,
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use maud::Markup;
use sealpoint_authenticators::passkey::AssertionResponse;
use sealpoint_client::{
    Error, Result,
    text::{self, escape_control_chars},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    app::{App, AuthenticationInput, unauthenticated_error},
    ceremonies::Ticket,
    form::Form,
    key_form,
    middleware::enforce_same_origin,
    operation::{Operation, OperationResult},
    page::{self, View, dialogs},
    state::VaultMetadata,
};

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Long-poll timeouts for `/view`, with and without a gateway subscription.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(20);
const SHORT_POLL_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn build_router(app: Arc<App>) -> Router {
    let serve_asset = |content_type: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], text))
    };
    Router::new()
        .route("/", get(async || Html(page::render_shell().into_string())))
        .route(
            "/console.js",
            serve_asset("text/javascript; charset=utf-8", include_str!("../assets/console.js")),
        )
        .route("/console.css", serve_asset("text/css; charset=utf-8", include_str!("../assets/console.css")))
        .route("/icon.svg", serve_asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route("/view", post(handle_view))
        .route("/dialog", post(handle_dialog))
        .route("/restrict", post(handle_restrict))
        .route("/verify", post(handle_verify))
        .route("/probe", post(handle_probe))
        .route("/loss", post(handle_loss))
        .route("/challenge", post(handle_challenge))
        .route("/execute", post(handle_execute))
        .route("/passkey/create", post(handle_passkey_creation))
        .route("/passkey/created", post(handle_passkey_registration))
        .route("/passkey/tried", post(handle_passkey_assertion))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(from_fn_with_state(app.port, enforce_same_origin))
        .with_state(app)
}

#[derive(Deserialize)]
struct FormRequest {
    #[serde(default)]
    form: Form,
    /// The state version that the page shows. The response is delayed until it changes.
    seen: Option<u64>,
}

#[derive(Deserialize)]
struct ExecuteRequest {
    form: Form,
    authentication: AuthenticationInput,
}

#[derive(Deserialize)]
struct RegistrationRequest {
    ticket: Ticket,
    name: String,
    credential: Value,
}

#[derive(Deserialize)]
struct AssertionRequest {
    ticket: Ticket,
    answer: AssertionResponse,
}

struct ApiError(Error);

type ApiResult = std::result::Result<Json<Value>, ApiError>;
type AppState = State<Arc<App>>;

async fn handle_view(
    State(app): AppState,
    headers: HeaderMap,
    Json(FormRequest { form, seen }): Json<FormRequest>,
) -> ApiResult {
    if let Some(seen) = seen {
        let (mut updates, is_authenticated) =
            (app.store.subscribe_to_state(), authorize_read(&app, &headers).is_ok());
        let timeout = if is_authenticated && updates.borrow().snapshot.is_some() {
            LONG_POLL_TIMEOUT
        } else {
            SHORT_POLL_TIMEOUT
        };
        // An unauthenticated page must not learn the timing of state changes.
        let _ = tokio::time::timeout(
            timeout,
            updates.wait_for(|view_state| is_authenticated && view_state.version != seen),
        )
        .await;
    }
    let Ok(metadata) = authorize_read(&app, &headers) else {
        let status = sealpoint_client::get_status(&app.state_directory).await?;
        let regions = page::render_login(status, app.read_sealed_vault(), &app.unlock_options.lock());
        return Ok(Json(json!({"version": 0, "waiting": 0, "regions": regions})));
    };
    let view = View::new(&app, metadata).await?;
    let (version, pending_count) = (view.view_state.version, view.view_state.approval_requests().len());
    let regions = tokio::task::spawn_blocking(move || view.render_regions(&form, seen.is_some()))
        .await
        .map_err(Error::failed)?;
    Ok(Json(json!({"version": version, "waiting": pending_count, "regions": regions})))
}

async fn handle_dialog(
    State(app): AppState,
    headers: HeaderMap,
    Json(FormRequest { form, .. }): Json<FormRequest>,
) -> ApiResult {
    let view = View::new(&app, authorize_read(&app, &headers)?).await?;
    let dialog = dialogs::render_operation_dialog(
        &view,
        &app.read_sealed_vault()?,
        &app.unlock_options.lock(),
        &form,
    )?;
    Ok(Json(json!({"dialog": dialog.into_string()})))
}

/// Lock, deny and revoke only narrow access, so they require no authentication.
async fn handle_restrict(
    State(app): AppState,
    Json(FormRequest { form, .. }): Json<FormRequest>,
) -> ApiResult {
    let state_directory = &app.state_directory;
    let notice = match form.get_text("step") {
        "lock" => sealpoint_client::lock(state_directory).await.map(|_| text::LOCKED_MESSAGE),
        "deny" => sealpoint_client::deny(state_directory, form.parse("id")?).await.map(|()| ""),
        "revoke" => {
            sealpoint_client::revoke(state_directory, form.parse("id")?).await.map(|()| text::REVOKED_MESSAGE)
        }
        _ => Err(unauthenticated_error()),
    };
    Ok(Json(json!({"notice": notice?})))
}

async fn handle_verify(State(app): AppState, headers: HeaderMap) -> ApiResult {
    authorize_read(&app, &headers)?;
    app.store.verify_log(app.state_directory.audit_path());
    Ok(Json(json!({})))
}

async fn handle_probe(
    State(app): AppState,
    headers: HeaderMap,
    Json(FormRequest { form, .. }): Json<FormRequest>,
) -> ApiResult {
    let metadata = authorize_read(&app, &headers)?;
    Ok(Json(json!({"fill": {"pins": key_form::probe_host_key(&form, &metadata).await?}})))
}

async fn handle_loss(
    State(app): AppState,
    headers: HeaderMap,
    Json(FormRequest { form, .. }): Json<FormRequest>,
) -> ApiResult {
    let metadata = authorize_read(&app, &headers)?;
    let loss = Operation::parse(&form, Some(&*metadata))?.describe_loss(&metadata);
    Ok(Json(json!({"loss": loss.unwrap_or_default()})))
}

async fn handle_challenge(
    State(app): AppState,
    headers: HeaderMap,
    Json(FormRequest { form, .. }): Json<FormRequest>,
) -> ApiResult {
    Operation::parse(&form, authorize_read(&app, &headers).ok().as_deref())?;
    let (challenge, options) = app.site.start_authentication(&app.read_sealed_vault()?)?;
    Ok(Json(json!({"ticket": app.challenges.begin((form.digest(), challenge)), "options": options})))
}

async fn handle_execute(
    State(app): AppState,
    headers: HeaderMap,
    Json(ExecuteRequest { form, authentication }): Json<ExecuteRequest>,
) -> ApiResult {
    let metadata = authorize_read(&app, &headers).ok();
    let operation = Operation::parse(&form, metadata.as_deref())?;
    // Spawned, so that closing the tab cannot cancel a partly executed operation.
    let task = tokio::spawn({
        let app = app.clone();
        async move { operation.execute(&app, authentication, &form).await }
    });
    let result = task.await.map_err(Error::failed)??;
    let OperationResult { notice, dialog, token } = result;
    if token.is_some() && metadata.is_none() {
        app.store.verify_log(app.state_directory.audit_path());
    }
    Ok(Json(json!({"notice": notice, "dialog": dialog.map(Markup::into_string), "token": token})))
}

async fn handle_passkey_creation(State(app): AppState, headers: HeaderMap) -> ApiResult {
    authorize_read(&app, &headers)?;
    let (creation, options) = app.site.start_registration(&app.read_sealed_vault()?)?;
    Ok(Json(json!({"ticket": app.creations.begin(creation), "options": options})))
}

async fn handle_passkey_registration(
    State(app): AppState,
    Json(created): Json<RegistrationRequest>,
) -> ApiResult {
    let creation = app.creations.finish(created.ticket)?;
    let (challenge, options) = app.site.finish_registration(creation, &created.name, created.credential)?;
    Ok(Json(json!({"ticket": app.pending_assertions.begin(challenge), "options": options})))
}

async fn handle_passkey_assertion(State(app): AppState, Json(request): Json<AssertionRequest>) -> ApiResult {
    let ticket = app
        .enrolled
        .begin(app.site.finish_enrollment(app.pending_assertions.finish(request.ticket)?, &request.answer)?);
    Ok(Json(
        json!({"dialog": dialogs::render_passkey_confirmation(&app.read_sealed_vault()?, ticket).into_string()}),
    ))
}

/// The only access to vault metadata. Requires a valid read token.
fn authorize_read(app: &App, headers: &HeaderMap) -> Result<Arc<VaultMetadata>> {
    let token =
        headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let is_authorized =
        |metadata: &Arc<VaultMetadata>| token.is_some_and(|token| app.validate_read_token(token, metadata));
    app.store.current_state().metadata.filter(is_authorized).ok_or_else(unauthenticated_error)
}

impl<E: Into<Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Error { code, message } = self.0;
        let status = if code.is_some() { StatusCode::FORBIDDEN } else { StatusCode::UNPROCESSABLE_ENTITY };
        (status, Json(json!({"code": code, "error": text::format_sentence(escape_control_chars(&message))})))
            .into_response()
    }
}
