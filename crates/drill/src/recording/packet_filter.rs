//! Network partition: the kernel drops all packets for the recording server, so the sender retransmits.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use sealpoint_platform::set_packet_drop;

#[derive(Default)]
pub(super) struct PacketFilter {
    is_partitioned: AtomicBool,
    sockets: Mutex<Vec<Weak<FilteredSocket>>>,
}

/// A server socket, registered with the filter until dropped.
pub(super) struct FilteredSocket {
    descriptor: OwnedFd,
    exempt: AtomicBool,
}

impl PacketFilter {
    pub(super) fn add(&self, descriptor: BorrowedFd<'_>) -> io::Result<Arc<FilteredSocket>> {
        let socket =
            Arc::new(FilteredSocket { descriptor: descriptor.try_clone_to_owned()?, exempt: false.into() });
        let mut sockets = self.sockets.lock();
        sockets.retain(|socket| socket.strong_count() > 0);
        sockets.push(Arc::downgrade(&socket));
        self.set_exempt(&socket, false).map(|()| socket)
    }

    pub(super) fn set_partitioned(&self, partitioned: bool) -> io::Result<()> {
        self.is_partitioned.store(partitioned, Relaxed);
        let sockets = self.sockets.lock();
        let mut sockets = sockets.iter().filter_map(Weak::upgrade);
        sockets.try_for_each(|socket| {
            set_packet_drop(socket.descriptor.as_fd(), partitioned && !socket.exempt.load(Relaxed))
        })
    }

    /// A partition affects an exempt socket only after its exemption is removed.
    pub(super) fn set_exempt(&self, socket: &FilteredSocket, exempt: bool) -> io::Result<()> {
        socket.exempt.store(exempt, Relaxed);
        if self.is_partitioned.load(Relaxed) && !exempt {
            set_packet_drop(socket.descriptor.as_fd(), true)
        } else {
            Ok(())
        }
    }
}
