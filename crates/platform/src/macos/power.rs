//! Suspend and resume events from IOKit's system power notifications.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use objc2_core_foundation::{CFRunLoop, kCFRunLoopDefaultMode};
use objc2_io_kit::{
    IO_OBJECT_NULL, IOAllowPowerChange, IONotificationPort, IORegisterForSystemPower, io_connect_t,
    io_service_t, kIOMessageCanSystemSleep, kIOMessageSystemHasPoweredOn, kIOMessageSystemWillSleep,
};

use crate::desktop::event::{DesktopEvent, SleepInhibitor};
use crate::desktop::sources::DesktopEventSender;

struct PowerObserver {
    desktop: DesktopEventSender,
    connection: OnceLock<io_connect_t>,
}

/// Acknowledges a power change on drop. The system waits up to 30 seconds for it.
struct PowerChangeAck {
    connection: io_connect_t,
    notification: isize,
}

/// Stays registered until the process exits. If registration fails, `suspended_time` still detects a suspend.
#[allow(unsafe_code)]
pub(super) fn register_power_observer(desktop: DesktopEventSender) {
    let Some(main) = CFRunLoop::main() else { return };
    let observer: &PowerObserver =
        Box::leak(Box::new(PowerObserver { desktop, connection: OnceLock::new() }));
    let context = ptr::from_ref(observer).cast_mut().cast();
    let (mut port, mut notifier) = (ptr::null_mut(), IO_OBJECT_NULL);
    // SAFETY: `context` is what `on_power_message` expects and is never freed; the other pointers are writable.
    let connection =
        unsafe { IORegisterForSystemPower(context, &mut port, Some(on_power_message), &mut notifier) };
    if connection != IO_OBJECT_NULL {
        observer.connection.get_or_init(|| connection);
        // SAFETY: `port` is valid after a success and is never destroyed; the mode is a constant.
        let (source, mode) = unsafe { (IONotificationPort::run_loop_source(port), kCFRunLoopDefaultMode) };
        main.add_source(source.as_deref(), mode);
        main.wake_up();
    }
}

#[allow(unsafe_code)]
unsafe extern "C-unwind" fn on_power_message(
    context: *mut c_void,
    _: io_service_t,
    message: u32,
    argument: *mut c_void,
) {
    // SAFETY: `context` is the registered `PowerObserver`.
    let PowerObserver { desktop, connection } = unsafe { &*context.cast::<PowerObserver>() };
    let Some(&connection) = connection.get() else { return };
    let create_ack = || PowerChangeAck { connection, notification: argument as isize };
    if message == kIOMessageCanSystemSleep {
        drop(create_ack());
    } else if message == kIOMessageSystemWillSleep {
        desktop.send_event(DesktopEvent::Sleeping(SleepInhibitor::from_guard(create_ack())));
    } else if message == kIOMessageSystemHasPoweredOn {
        desktop.send_event(DesktopEvent::Woke);
    }
}

impl Drop for PowerChangeAck {
    fn drop(&mut self) {
        IOAllowPowerChange(self.connection, self.notification);
    }
}
