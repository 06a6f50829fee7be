//! Screen lock detection, from login window notifications and the session dictionary.

use std::ffi::c_void;
use std::time::Duration;
use std::{panic, ptr, thread};

use objc2_core_foundation::{
    CFBoolean, CFDictionary, CFNotificationCenter, CFNotificationName, CFNotificationSuspensionBehavior,
    CFRetained, CFRunLoop, CFRunLoopRunResult, CFString, CFType, kCFRunLoopDefaultMode,
};
use objc2_core_graphics::CGSessionCopyCurrentDictionary;
use sealpoint_types::ScreenState;

use super::power;
use crate::desktop::sources::{DesktopEventSender, ScreenSource};

pub(crate) const DESKTOP_VARIABLES: &[&str] = &[];

const SCREEN_LOCKED_NOTIFICATION: &str = "com.apple.screenIsLocked";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Notifications have low latency but can be spoofed or dropped. The session dictionary is therefore
/// polled too, and is the only source of `Unlocked`.
pub(crate) async fn watch_desktop(desktop: &DesktopEventSender) {
    power::register_power_observer(desktop.clone());
    let session = desktop.add_source();
    observe_notifications(session.clone());
    report_session_state(&session);
    desktop.spawn(async move {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            report_session_state(&session);
        }
    });
}

#[allow(unsafe_code)]
pub(crate) fn run_main_loop(main_function: impl FnOnce() -> i32 + Send + 'static) -> i32 {
    const MAIN_THREAD_STACK_SIZE: usize = 8 << 20;
    let spawned = thread::Builder::new().stack_size(MAIN_THREAD_STACK_SIZE).spawn(|| {
        let status = main_function();
        CFRunLoop::main().inspect(|main| main.stop());
        status
    });
    let Ok(worker) = spawned else { return libc::EXIT_FAILURE };
    // SAFETY: a constant that the framework sets when it is loaded.
    let mode = unsafe { kCFRunLoopDefaultMode };
    // Run in short intervals, because a `stop` between two runs is lost.
    while !worker.is_finished() {
        match CFRunLoop::run_in_mode(mode, POLL_INTERVAL.as_secs_f64(), false) {
            CFRunLoopRunResult::Stopped => break,
            // The run loop returns immediately while it has no sources.
            CFRunLoopRunResult::Finished => thread::sleep(Duration::from_millis(20)),
            _ => {}
        }
    }
    worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// The dictionary is absent outside a graphical session, such as over SSH.
#[allow(unsafe_code)]
fn report_session_state(source: &ScreenSource) {
    let Some(session) = CGSessionCopyCurrentDictionary() else { return source.report_lost() };
    // SAFETY: its keys are strings.
    let session: CFRetained<CFDictionary<CFString, CFType>> = unsafe { CFRetained::cast_unchecked(session) };
    let get_flag = |key| {
        let value = session.get(&CFString::from_static_str(key))?;
        Some(value.downcast_ref::<CFBoolean>().is_none_or(CFBoolean::as_bool))
    };
    // A session that is not on the console has been switched to another user.
    let locked = get_flag("CGSSessionScreenIsLocked") == Some(true)
        || get_flag("kCGSSessionOnConsoleKey") == Some(false);
    source.set_state(if locked { ScreenState::Locked } else { ScreenState::Unlocked });
}

#[allow(unsafe_code)]
fn observe_notifications(source: ScreenSource) {
    let Some(center) = CFNotificationCenter::distributed_center() else { return };
    let observer = Box::into_raw(Box::new(source)).cast();
    let suspension_behavior = CFNotificationSuspensionBehavior::DeliverImmediately;
    let name = CFString::from_static_str(SCREEN_LOCKED_NOTIFICATION);
    // SAFETY: `observer` is what `on_screen_locked` expects, and is never freed.
    unsafe {
        center.add_observer(observer, Some(on_screen_locked), Some(&name), ptr::null(), suspension_behavior)
    };
}

#[allow(unsafe_code)]
unsafe extern "C-unwind" fn on_screen_locked(
    _center: *mut CFNotificationCenter,
    observer: *mut c_void,
    _name: *const CFNotificationName,
    _object: *const c_void,
    _details: *const CFDictionary,
) {
    // SAFETY: `observer` is the source that was registered.
    unsafe { &*observer.cast::<ScreenSource>() }.report_lock();
}
