//! Monitors D-Bus services across service restarts and bus reconnections.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use zbus::connection::Builder;
use zbus::{Message, Result};

use super::bus::{Bus, BusEvent};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// An error from a callback closes the connection: each service gets `on_vanished`, then the monitor reconnects.
pub(super) trait Service {
    fn name(&self) -> &'static str;
    async fn on_appeared(&mut self, bus: &Bus, owner: &str) -> Result<()>;
    async fn on_signal(&mut self, bus: &Bus, owner: &str, signal: &Message) -> Result<()>;
    fn on_vanished(&mut self);
}

/// Never returns. Drops `ready_sender` once the initial state of every service is known.
pub(super) async fn monitor_services(
    create_builder: fn() -> Builder<'static>,
    mut services: Vec<impl Service>,
    ready_sender: oneshot::Sender<()>,
) {
    let mut ready_sender = Some(ready_sender);
    let mut retry_delay = MIN_RETRY_DELAY;
    loop {
        let start_time = Instant::now();
        let Err(_) = monitor_connection(create_builder, &mut services, &mut ready_sender).await;
        services.iter_mut().for_each(Service::on_vanished);
        ready_sender = None;
        retry_delay = if start_time.elapsed() > retry_delay {
            MIN_RETRY_DELAY
        } else {
            MAX_RETRY_DELAY.min(retry_delay * 2)
        };
        tokio::time::sleep(retry_delay).await;
    }
}

async fn monitor_connection(
    create_builder: fn() -> Builder<'static>,
    services: &mut [impl Service],
    ready_sender: &mut Option<oneshot::Sender<()>>,
) -> Result<!> {
    let mut bus = Bus::connect(create_builder()).await?;
    let mut owners = Vec::new();
    for service in services.iter_mut() {
        let owner = bus.subscribe(service.name()).await?;
        if let Some(owner) = &owner {
            service.on_appeared(&bus, owner).await?;
        }
        owners.push(owner);
    }
    *ready_sender = None;
    loop {
        let event = bus.next_event().await?;
        for (service, current_owner) in services.iter_mut().zip(&mut owners) {
            match &event {
                BusEvent::OwnerChanged { name, owner }
                    if name == service.name() && owner != current_owner =>
                {
                    service.on_vanished();
                    current_owner.clone_from(owner);
                    if let Some(owner) = owner {
                        service.on_appeared(&bus, owner).await?;
                    }
                }
                // Verify the sender: any client can send a unicast signal, regardless of match rules.
                BusEvent::Signal { sender, signal } if Some(sender) == current_owner.as_ref() => {
                    service.on_signal(&bus, sender, signal).await?;
                }
                _ => {}
            }
        }
    }
}
