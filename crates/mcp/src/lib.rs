//! The MCP channel: `sp mcp` implements the protocol, and the gateway performs each [`ToolCall`].

mod call;
mod http_tool;
mod pagination;
mod server;
mod ssh_tool;

pub use call::{ToolCall, ToolResponse};
pub use server::{Backend, serve};
