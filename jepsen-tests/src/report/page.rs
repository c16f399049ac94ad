//! The report as one HTML page, with no script and nothing to fetch.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};
use std::time::Duration;

use loglane_checkers::{Action, Anomaly, History, Op, Outcome};

use super::Summary;
use crate::plan::{Plan, name};

const SHOWN_OF_A_KIND: usize = 5;
const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 200.0;

const STYLE: &str = "\
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
svg { width: 100% } svg text { font-size: 11px; fill: #555 } svg line { stroke: #ddd }
pre { background: #fdf0ee; padding: .6rem; white-space: pre-wrap; overflow-wrap: anywhere }
td, th { text-align: left; padding: .1rem 1.2rem .1rem 0 }
.minority { fill: #f2c94c; opacity: .22 } .excused { fill: #888; opacity: .2 }";

const OUTCOMES: [(&str, &str); 3] =
    [("acknowledged", "#0072b2"), ("refused", "#cc3311"), ("unknown", "#e69f00")];
const RATES: [(&str, &str); 4] = [
    ("sends", "#0072b2"),
    ("commits", "#aa4499"),
    ("records polled", "#009e73"),
    ("transactions", "#d55e00"),
];

pub struct Page<'a> {
    pub plan: &'a Plan,
    pub history: &'a History,
    pub anomalies: &'a [Anomaly],
    pub summary: &'a Summary,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Plan { system, seed, nodes, replicas, flaw, .. } = self.plan;
        let flaw = flaw.as_ref().map_or(String::new(), |flaw| format!(", with the flaw {}", escape(flaw)));
        let title = format!("{}, seed {seed}, {nodes} nodes, {replicas} replicas{flaw}", name(system));
        writeln!(
            f,
            "<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title><style>{STYLE}</style>"
        )?;
        writeln!(f, "<h1>{title}</h1><p>{}.</p>", self.summary)?;
        writeln!(
            f,
            "<p><a href=run.log>run.log</a> says which client each process is. The whole history is in"
        )?;
        writeln!(f, "<a href=history.json>history.json</a> and <a href=history.edn>history.edn</a>.</p>")?;
        for kind in self.anomalies.chunk_by(|a, b| a.kind == b.kind) {
            writeln!(f, "<h2>{}: {}</h2>", kind[0].kind, kind.len())?;
            for anomaly in kind.iter().take(SHOWN_OF_A_KIND) {
                writeln!(f, "<pre>{}</pre>", escape(&anomaly.explain(self.history)))?;
            }
        }
        let end = self.history.ops.iter().map(|op| op.end.as_secs() + 1).max().unwrap_or(1);
        let plots = Plots { history: self.history, seconds: end as usize };
        plots.latency(f)?;
        plots.throughput(f)?;

        writeln!(
            f,
            "<h2>Faults</h2><p>In the plots, service is promised in yellow bands, and not in grey ones.</p>"
        )?;
        writeln!(f, "<table><tr><th>From<th>To<th>Fault<th>Service promised<th>Detail")?;
        let mut faults: Vec<_> = self.history.faults.iter().collect();
        faults.sort_by_key(|fault| fault.during.start);
        for fault in faults {
            let (from, to) = (fault.during.start.as_secs_f64(), fault.during.end.as_secs_f64());
            let promised = if fault.excuses_outage { "no" } else { "yes" };
            let (name, detail) = (escape(&fault.name), escape(&fault.detail));
            writeln!(f, "<tr><td>{from:.1} s<td>{to:.1} s<td>{name}<td>{promised}<td>{detail}")?;
        }
        writeln!(f, "</table>")
    }
}

struct Plots<'a> {
    history: &'a History,
    seconds: usize,
}

impl Plots<'_> {
    fn x(&self, time: Duration) -> f64 {
        (time.as_secs_f64() / self.seconds as f64 * WIDTH).round()
    }

    /// Opens a plot. `marks` are the labels of the vertical axis, evenly spaced from the bottom up.
    fn frame(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        legend: &[(&str, &str)],
        marks: &[String],
    ) -> fmt::Result {
        write!(f, "<h2>{title}</h2><p>")?;
        legend.iter().try_for_each(|(label, color)| {
            write!(f, "<span style='color:{color}'>■</span> {label} &nbsp; ")
        })?;
        writeln!(
            f,
            "</p><svg role=img aria-label='{title}' viewBox='-55 -50 {} {}'>",
            WIDTH + 80.0,
            HEIGHT + 72.0
        )?;
        for (place, fault) in self.history.faults.iter().enumerate() {
            let (x, name) = (self.x(fault.during.start), escape(&fault.name));
            let class = if fault.excuses_outage { "excused" } else { "minority" };
            write!(f, "<rect class={class} x={x} width={} height={HEIGHT}>", self.x(fault.during.end) - x)?;
            write!(f, "<title>{name} {}</title></rect>", escape(&fault.detail))?;
            writeln!(f, "<text x={x} y=-{}>{name}</text>", 4 + place % 4 * 11)?;
        }
        for (step, mark) in marks.iter().enumerate() {
            let y = HEIGHT - HEIGHT * step as f64 / (marks.len() - 1) as f64;
            writeln!(
                f,
                "<line x2={WIDTH} y1={y} y2={y} /><text x=-6 y={} text-anchor=end>{mark}</text>",
                y + 4.0
            )?;
        }
        for second in (0..self.seconds).step_by(self.seconds.div_ceil(60) * 5) {
            let x = self.x(Duration::from_secs(second as u64));
            writeln!(f, "<text x={x} y={} text-anchor=middle>{second} s</text>", HEIGHT + 16.0)?;
        }
        Ok(())
    }

    fn latency(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let marks = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"].map(String::from);
        self.frame(f, "Latency of sends and commits", &OUTCOMES, &marks)?;
        let mut dots = [const { BTreeSet::new() }; 3];
        for op in self.history.ops.iter().filter(|op| {
            matches!(
                op.action,
                Action::Send { .. } | Action::Commit { .. } | Action::CommitTransaction { .. }
            )
        }) {
            let decades = ((op.end - op.start).as_secs_f64().log10() + 4.0).clamp(0.0, 6.0);
            let series = match op.outcome {
                Outcome::Ok => 0,
                Outcome::Failed(_) => 1,
                Outcome::Unknown(_) => 2,
            };
            dots[series].insert((self.x(op.start) as u32, (HEIGHT - decades / 6.0 * HEIGHT) as u32));
        }
        for (dots, (_, color)) in dots.iter().zip(OUTCOMES) {
            write!(f, "<path stroke={color} stroke-width=2 stroke-linecap=round d='")?;
            dots.iter().try_for_each(|(x, y)| write!(f, "M{x} {y}h0"))?;
            writeln!(f, "'/>")?;
        }
        writeln!(f, "</svg>")
    }

    fn throughput(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut counts = RATES.map(|_| vec![0; self.seconds]);
        for op @ Op { action, .. } in self.history.ops.iter().filter(|op| op.is_ok()) {
            let (series, count) = match action {
                Action::Send { .. } => (0, 1),
                Action::Commit { .. } => (1, 1),
                Action::Poll { records, .. } => (2, records.len()),
                Action::CommitTransaction { .. } => (3, 1),
                _ => continue,
            };
            counts[series][op.end.as_secs() as usize] += count;
        }
        // Logarithmic, since consumers that catch up dwarf the rest.
        self.frame(
            f,
            "Throughput per second",
            &RATES,
            &["0", "10", "100", "1,000", "10,000"].map(String::from),
        )?;
        for (counts, (_, color)) in counts.iter().zip(RATES) {
            write!(f, "<polyline fill=none stroke={color} stroke-width=1.5 points='")?;
            for (second, &count) in counts.iter().enumerate() {
                let decades = (count as f64 + 1.0).log10().min(4.0);
                let x = self.x(Duration::from_secs_f64(second as f64 + 0.5));
                write!(f, "{x},{:.0} ", HEIGHT - decades / 4.0 * HEIGHT)?;
            }
            writeln!(f, "'/>")?;
        }
        writeln!(f, "</svg>")
    }
}

/// For text between tags.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use loglane_checkers::{Breakdown, Fault, check};

    use super::*;

    #[test]
    fn what_nodes_say_stays_text() {
        let markup = "<script>&".to_owned();
        let mut history = History::default();
        history.breakdowns.push(Breakdown { at: Duration::ZERO, what: markup.clone() });
        let during = Duration::ZERO..Duration::from_secs(1);
        history.faults.push(Fault { name: markup.clone(), detail: markup, during, excuses_outage: false });
        let anomalies = check(&history, Duration::MAX);
        let summary = Summary::of(&history, &anomalies);
        let page =
            Page { plan: &Plan::example(1), history: &history, anomalies: &anomalies, summary: &summary }
                .to_string();
        assert!(page.contains("&lt;script&gt;&amp;") && !page.contains("<script"), "{page}");
    }
}
