//! The wall clock and the entropy of the simulating thread.
//!
//! Libraries take both from the C library, for hash maps' order, `select!`, Raft's timeouts and UUIDs. These
//! two functions replace it, so that a run depends on its seed alone. Other threads get the real thing.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};

thread_local! {
    static ENTROPY: Cell<Option<u64>> = const { Cell::new(None) };
    static WALL_CLOCK: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Must come before anything on this thread asks for entropy.
pub fn seed(seed: u64) {
    ENTROPY.set(Some(!seed));
    fastrand::seed(seed);
}

pub fn set_wall_clock(since_epoch: Duration) {
    WALL_CLOCK.set(Some(since_epoch));
}

/// # Safety
/// As for getrandom(2): `buffer` has room for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, len: size_t, flags: c_uint) -> ssize_t {
    let Some(state) = ENTROPY.get().filter(|_| len > 0) else {
        // SAFETY: the caller's arguments go to the call that they were meant for.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, len, flags) } as ssize_t;
    };
    let mut random = fastrand::Rng::with_seed(state);
    for at in 0..len {
        // SAFETY: the byte lies within the caller's buffer.
        unsafe { buffer.cast::<u8>().add(at).write(random.u8(..)) };
    }
    ENTROPY.set(Some(random.get_seed()));
    len as ssize_t
}

/// # Safety
/// As for clock_gettime(2): `time` can be written.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let Some(now) = WALL_CLOCK.get().filter(|_| clock == libc::CLOCK_REALTIME) else {
        // SAFETY: the caller's arguments go to the call that they were meant for.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    };
    // SAFETY: the caller gave a place for the time.
    unsafe { time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() }) };
    0
}
