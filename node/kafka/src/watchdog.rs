//! Decides when a connection has waited for too long.
//!
//! Requests arm no timer here. A busy connection is looked at a few times a second, and a quiet one
//! only when its idle time runs out.

use std::time::Duration;

use loglane_turns::LINGER;
use tokio::time::Instant;

use crate::error::Fault;

pub(crate) const TICK: Duration = Duration::from_millis(250);
/// How long a client may sit on memory that others wait for.
const STALL: Duration = Duration::from_secs(1);
/// A client that sends less of its frame in a tick has stalled: a trickle holds memory just as well.
const LEAST_BYTES_PER_TICK: u64 = 32 << 10;
/// How long requests that wait by choice, such as long polls, may sit on memory that others wait for.
const PARKED: Duration = Duration::from_secs(10);

/// A connection as seen at one tick.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    /// Totals since the connection opened. `sends` grows whenever answers move on.
    pub received_bytes: u64,
    pub sends: u64,
    /// The node owes work: a request is in flight, or waits for its turn or for memory.
    pub working: bool,
    /// Some of that work is a write.
    pub writing: bool,
    /// A large frame is arriving, or a send waits for the socket.
    pub transferring: bool,
    /// No more requests are to come.
    pub ending: bool,
    /// Which of its stages hold memory that others need.
    pub frame_hogs: bool,
    pub send_hogs: bool,
    pub work_hogs: bool,
}

pub(crate) struct Watchdog {
    max_idle: Duration,
    previous: Sample,
    idle: Streak,
    frame_stalled: Streak,
    send_stalled: Streak,
    parked: Streak,
    ending: Streak,
}

/// What to do until the next look.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Tick,
    /// Nothing can go wrong before this time, unless the connection stirs.
    Rest(Duration),
}

impl Watchdog {
    pub fn new(max_idle: Duration) -> Self {
        let none = Streak(None);
        let previous = Sample::default();
        Self {
            max_idle,
            previous,
            idle: none,
            frame_stalled: none,
            send_stalled: none,
            parked: none,
            ending: none,
        }
    }

    pub fn check(&mut self, sample: Sample, now: Instant) -> Result<Next, Fault> {
        let previous = std::mem::replace(&mut self.previous, sample);
        let received = sample.received_bytes - previous.received_bytes;
        let sent = sample.sends > previous.sends;

        let trickles = received < LEAST_BYTES_PER_TICK;
        if self.frame_stalled.length(sample.frame_hogs, !trickles, now) >= STALL {
            return Err(Fault::Stalled("stopped sending in the middle of a request"));
        }
        if self.send_stalled.length(sample.send_hogs, sent, now) >= STALL {
            return Err(Fault::Stalled("does not read its answers"));
        }
        if self.parked.length(sample.work_hogs, sent, now) >= PARKED {
            return Err(Fault::Stalled("has large requests that keep waiting"));
        }
        let linger = if sample.writing || sample.transferring { LINGER } else { TICK };
        if self.ending.length(sample.ending, sent || received > 0, now) >= linger {
            return Err(Fault::Closed);
        }
        let idle = self.idle.length(!sample.working, sent || received > 0, now);
        if !sample.working && idle >= self.max_idle {
            return Err(Fault::Idle);
        }
        let busy = sample.working || sample.transferring || sample.ending;
        Ok(if busy { Next::Tick } else { Next::Rest(self.max_idle - idle) })
    }
}

/// The time since which a condition has held without progress.
#[derive(Clone, Copy)]
struct Streak(Option<Instant>);

impl Streak {
    fn length(&mut self, holds: bool, progressed: bool, now: Instant) -> Duration {
        self.0 = holds.then(|| self.0.filter(|_| !progressed).unwrap_or(now));
        self.0.map_or(Duration::ZERO, |since| now - since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_IDLE: Duration = Duration::from_secs(60);

    /// How long a connection lives whose sample at each tick is `at(tick)`, up to two minutes.
    fn lifetime(at: impl Fn(u64) -> Sample) -> Option<Duration> {
        let (mut watchdog, start) = (Watchdog::new(MAX_IDLE), Instant::now());
        let closed = (0..480).find(|&tick| watchdog.check(at(tick.into()), start + TICK * tick).is_err());
        closed.map(|tick| TICK * tick)
    }

    #[test]
    fn quiet_connection_rests_until_its_idle_time() {
        let (mut watchdog, start) = (Watchdog::new(MAX_IDLE), Instant::now());
        assert_eq!(watchdog.check(Sample::default(), start).unwrap(), Next::Rest(MAX_IDLE));
        assert!(matches!(watchdog.check(Sample::default(), start + MAX_IDLE), Err(Fault::Idle)));
    }

    #[test]
    fn long_poll_is_not_idle() {
        assert_eq!(lifetime(|_| Sample { working: true, ..Sample::default() }), None);
    }

    #[test]
    fn slow_client_is_left_alone_while_memory_is_plentiful() {
        let slow = |tick| Sample { received_bytes: tick, transferring: true, ..Sample::default() };
        assert_eq!(lifetime(slow), None);
    }

    #[test]
    fn trickle_does_not_keep_memory_that_others_need() {
        let sending = |rate: u64| {
            move |tick| Sample { received_bytes: tick * rate, frame_hogs: true, ..Sample::default() }
        };
        assert_eq!(lifetime(sending(100)), Some(STALL));
        assert_eq!(lifetime(sending(LEAST_BYTES_PER_TICK)), None);
    }

    #[test]
    fn only_a_client_that_reads_keeps_answers_that_fill_the_pool() {
        assert_eq!(lifetime(|_| Sample { send_hogs: true, ..Sample::default() }), Some(STALL));
        assert_eq!(lifetime(|tick| Sample { send_hogs: true, sends: tick / 2, ..Sample::default() }), None);
    }

    #[test]
    fn large_long_polls_give_way() {
        assert_eq!(
            lifetime(|_| Sample { working: true, work_hogs: true, ..Sample::default() }),
            Some(PARKED)
        );
    }

    #[test]
    fn closed_client_loses_its_reads_at_once_and_its_writes_later() {
        let ending = Sample { working: true, ending: true, ..Sample::default() };
        assert_eq!(lifetime(|_| ending), Some(TICK));
        assert_eq!(lifetime(|_| Sample { writing: true, ..ending }), Some(LINGER));
    }
}
