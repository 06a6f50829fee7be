//! The MCP server of `sp mcp`. It holds no key and makes no authorization decision.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    schemars::{self, JsonSchema},
    service::{RequestContext, ServerInitializeError},
};
use sealpoint_types::{Refusal, RefusalCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio_util::{
    io::{ReaderStream, StreamReader},
    sync::CancellationToken,
};

use crate::{
    call::{ToolCall, ToolResponse},
    http_tool,
    pagination::PageCache,
    ssh_tool,
};

const INSTRUCTIONS: &str = "Sealpoint holds the user's API keys and SSH keys, and uses them for you. Never ask for a \
    key or look for one. `list_access` shows what you can reach. A refusal has a `code` and a `message` that says \
    whether to retry, ask the user or stop.";

/// Time allowed for in-flight responses after standard input closes.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_millis(200);

/// Forwards tool calls to the gateway.
pub trait Backend: Send + Sync + 'static {
    /// `client_info` is the MCP client's unverified name and version. Dropping the future cancels the call.
    fn call(
        &self,
        call: ToolCall,
        client_info: Option<String>,
    ) -> impl Future<Output = Result<ToolResponse, Refusal>> + Send;
}

/// Serves the client on standard input and output, until it closes them.
pub async fn serve(backend: impl Backend) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let input_closed = CancellationToken::new();
    let close_guard = input_closed.clone().drop_guard();
    let input_chunks = ReaderStream::with_capacity(input, 64 << 10).chain(stream::once(async move {
        drop(close_guard);
        Ok(Default::default())
    }));
    let server_future = async {
        match (Server { backend, page_cache: Mutex::default() })
            .serve((StreamReader::new(input_chunks.boxed()), output))
            .await
        {
            Ok(running) => running.waiting().await.map(drop).map_err(Into::into),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    };
    // A call that is pending approval must not be sent after its client has disconnected.
    tokio::select! {
        result = server_future => result,
        () = async { (input_closed.cancelled().await, tokio::time::sleep(SHUTDOWN_GRACE_PERIOD).await).1 } => Ok(()),
    }
}

struct Server<B> {
    backend: B,
    page_cache: Mutex<PageCache>,
}

#[derive(Deserialize, JsonSchema)]
struct NoArguments {}

#[derive(Deserialize, JsonSchema)]
struct ReadMoreArguments {
    /// The id in the notice of the truncated result.
    id: String,
    /// The byte offset to resume from.
    offset: usize,
}

#[derive(Deserialize, JsonSchema)]
struct RequestCredentialArguments {
    /// The API's host, such as api.example.com, with the path if you need only that: api.example.com/v2.
    host: String,
    /// What you need it for, in a sentence. The user reads this.
    purpose: String,
}

fn build_tools() -> Vec<Tool> {
    let remote_annotations =
        || ToolAnnotations::new().read_only(false).destructive(true).idempotent(false).open_world(true);
    let local_annotations = |read_only| {
        ToolAnnotations::new().read_only(read_only).destructive(false).idempotent(true).open_world(false)
    };
    vec![
        build_tool::<http_tool::Arguments>(
            "http_request",
            "Make an HTTP request with the user's key for that host attached. You never see the key. Redirects are \
             returned, not followed. The call may wait while the user approves it.",
            remote_annotations(),
        ),
        build_tool::<ssh_tool::Arguments>(
            "ssh_exec",
            "Run a command on one of the user's SSH hosts, logged in with their key. You never see the key. Each \
             call starts a new shell. The call may wait while the user approves it.",
            remote_annotations(),
        ),
        build_tool::<NoArguments>(
            "list_access",
            "List the keys and SSH hosts that this session may use, without values.",
            local_annotations(true),
        ),
        build_tool::<ReadMoreArguments>(
            "read_more",
            "Read the rest of a truncated result, without repeating the action.",
            local_annotations(true),
        ),
        build_tool::<RequestCredentialArguments>(
            "request_credential",
            "Ask the user to add a key for a host that has none. They type it into Sealpoint, never into the chat.",
            local_annotations(false),
        ),
    ]
}

fn build_tool<A: JsonSchema + 'static>(
    name: &'static str,
    description: &'static str,
    annotations: ToolAnnotations,
) -> Tool {
    Tool::new(name, description, JsonObject::new()).with_input_schema::<A>().with_annotations(annotations)
}

impl<B: Backend> Server<B> {
    /// `None` if there is no such tool.
    async fn dispatch_tool(
        &self,
        name: &str,
        arguments: JsonObject,
        client_info: Option<String>,
    ) -> Result<Option<Value>, Refusal> {
        let call = match name {
            "http_request" => {
                ToolCall::Http(parse_arguments::<http_tool::Arguments>(arguments)?.into_request()?)
            }
            "ssh_exec" => ToolCall::Ssh(parse_arguments::<ssh_tool::Arguments>(arguments)?.into_request()?),
            "list_access" => ToolCall::Access,
            "request_credential" => {
                let RequestCredentialArguments { host, purpose } = parse_arguments(arguments)?;
                ToolCall::Credential { host, purpose }
            }
            "read_more" => {
                let ReadMoreArguments { id, offset } = parse_arguments(arguments)?;
                let page = self.page_cache.lock().get_page(&id, offset)?;
                return Ok(Some(
                    json!({"text": page.text, "truncated": page.continuation.is_some(), "more": page.continuation}),
                ));
            }
            _ => return Ok(None),
        };
        Ok(Some(match self.backend.call(call, client_info).await? {
            ToolResponse::Http(response) => http_tool::format_result(response, &mut self.page_cache.lock()),
            ToolResponse::Ssh(output) => ssh_tool::format_result(output, &mut self.page_cache.lock()),
            ToolResponse::Access(access) => json!(access),
            ToolResponse::Credential { added } => json!({"added": added}),
            ToolResponse::Presigned { url } => json!({"url": url}),
        }))
    }
}

impl<B: Backend> ServerHandler for Server<B> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sealpoint", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(build_tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let client_info = context.client_info().map(|client| format!("{} {}", client.name, client.version));
        let dispatch = self.dispatch_tool(&request.name, request.arguments.unwrap_or_default(), client_info);
        match context
            .ct
            .run_until_cancelled(dispatch)
            .await
            .unwrap_or_else(|| Err(RefusalCode::Interrupted.into()))
        {
            Ok(Some(partial)) if partial.get("code").is_some() => {
                Ok(CallToolResult::structured_error(partial).into())
            }
            Ok(Some(result)) => Ok(CallToolResult::structured(result).into()),
            Ok(None) => Err(ErrorData::invalid_params("there is no such tool; see tools/list", None)),
            Err(refusal) => Ok(CallToolResult::structured_error(json!(refusal)).into()),
        }
    }
}

fn parse_arguments<A: DeserializeOwned>(arguments: JsonObject) -> Result<A, Refusal> {
    serde_json::from_value(arguments.into())
        .map_err(|error| Refusal::new(RefusalCode::BadRequest, format!("Invalid tool arguments: {error}")))
}
