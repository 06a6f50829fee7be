//! A D-Bus connection with a timeout on every operation.

use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::timeout;
use zbus::connection::Builder;
use zbus::export::serde::Serialize;
use zbus::message::Type;
use zbus::{Connection, DynamicType, Message, MessageStream, Result};

/// The bus daemon's name and interface.
const BUS_NAME: &str = "org.freedesktop.DBus";
const BUS_TIMEOUT: Duration = Duration::from_secs(5);
/// The idle time after which the bus is pinged, to detect a stalled daemon.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// The capacity of the queue that buffers signals during a method call.
const MAX_QUEUED_MESSAGES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(super) struct Bus {
    connection: Connection,
    messages: MessageStream,
}

pub(super) enum BusEvent {
    OwnerChanged { name: String, owner: Option<String> },
    Signal { sender: String, signal: Message },
}

impl Bus {
    pub(super) async fn connect(builder: Builder<'static>) -> Result<Bus> {
        let connecting =
            builder.method_timeout(BUS_TIMEOUT).max_queued(MAX_QUEUED_MESSAGES).build_message_stream();
        let messages = timeout(BUS_TIMEOUT, Box::pin(connecting)).await.map_err(io::Error::from)??;
        Ok(Bus { connection: Connection::from(&messages), messages })
    }

    /// Subscribes to the signals and owner changes of `name`, and returns its current owner.
    pub(super) async fn subscribe(&self, name: &str) -> Result<Option<String>> {
        let owner_changes =
            format!("type='signal',sender='{BUS_NAME}',member='NameOwnerChanged',arg0='{name}'");
        for rule in [owner_changes, format!("type='signal',sender='{name}'")] {
            self.call_bus("AddMatch", &rule).await?;
        }
        match self.call_bus("GetNameOwner", &name).await {
            Ok(response) => response.body().deserialize().map(Some),
            Err(zbus::Error::FDO(error)) if matches!(*error, zbus::fdo::Error::NameHasNoOwner(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `owner` must be a unique name, so that the call never activates a service.
    pub(super) async fn call(
        &self,
        owner: &str,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        self.connection.call_method(Some(owner), path, Some(interface), method, arguments).await
    }

    pub(super) async fn next_event(&mut self) -> Result<BusEvent> {
        loop {
            let Ok(message) = timeout(HEARTBEAT_INTERVAL, self.messages.next()).await else {
                self.call_bus("GetId", &()).await?;
                continue;
            };
            let message = message.ok_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof))??;
            if let Some(notice) = BusEvent::from_message(message)? {
                return Ok(notice);
            }
        }
    }

    async fn call_bus(&self, method: &str, arguments: &(impl Serialize + DynamicType)) -> Result<Message> {
        self.call(BUS_NAME, "/org/freedesktop/DBus", BUS_NAME, method, arguments).await
    }
}

impl BusEvent {
    fn from_message(message: Message) -> Result<Option<BusEvent>> {
        let header = message.header();
        let (Type::Signal, Some(sender), Some(member)) =
            (header.message_type(), header.sender(), header.member())
        else {
            return Ok(None);
        };
        if sender.as_str() == BUS_NAME && member.as_str() == "NameOwnerChanged" {
            let (name, _previous, owner): (String, String, String) = message.body().deserialize()?;
            return Ok(Some(BusEvent::OwnerChanged {
                name,
                owner: Some(owner).filter(|owner| !owner.is_empty()),
            }));
        }
        Ok(Some(BusEvent::Signal { sender: sender.to_string(), signal: message.clone() }))
    }
}
