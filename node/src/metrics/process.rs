//! The figures that Prometheus's clients give of any process, under their usual names.

use std::fmt;
use std::fs::read_to_string;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::page::{Page, Total};

/// Linux reports CPU time in these, whatever its own timer's rate.
const TICKS_PER_SECOND: f64 = 100.0;
/// In /proc/self/stat, the fields between the program's name and its time in user and in kernel mode.
const FIELDS_BEFORE_TIMES: usize = 11;

#[derive(Debug)]
pub struct Process {
    pub started: SystemTime,
}

impl Collector for Process {
    fn encode(&self, out: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(out);
        let started = self.started.duration_since(UNIX_EPOCH).unwrap_or_default();
        page.one("start_time_seconds", "When the node started, as a Unix time", started.as_secs_f64())?;
        if let Some(seconds) = cpu_seconds() {
            page.one("cpu_seconds", "CPU time used, in user and kernel mode", Total(seconds))?;
        }
        resident_bytes().map_or(Ok(()), |bytes| page.one("resident_memory_bytes", "Memory in use", bytes))
    }
}

fn cpu_seconds() -> Option<f64> {
    let stat = read_to_string("/proc/self/stat").ok()?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(FIELDS_BEFORE_TIMES).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

fn resident_bytes() -> Option<u64> {
    let status = read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
