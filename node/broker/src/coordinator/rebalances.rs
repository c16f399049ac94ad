//! Rebalances as operators see them: a line in the log, a duration, and a span for each phase.

use std::collections::BTreeMap;
use std::sync::Arc;

use loglane_groups::{Phase, Rebalance};
use loglane_records::PartitionId;
use loglane_telemetry::{Parent, TIMINGS, is_tracing, span};
use tracing::Span;
use tracing::field::{Empty, display};

/// Beyond this many in one lane, further rebalances go untraced.
const MAX_TRACED: usize = 1024;

/// The rebalances under way in one lane that are being traced, by their partition and group.
#[derive(Default)]
pub(super) struct Rebalances(BTreeMap<(PartitionId, Arc<str>), Traced>);

struct Traced {
    phase: Option<(Phase, Span)>,
    whole: Span,
}

impl Rebalances {
    /// Takes the effects of one step.
    pub fn note(
        &mut self,
        partition: PartitionId,
        phases: Vec<(Arc<str>, Phase)>,
        ended: &[(Arc<str>, Rebalance)],
    ) {
        ended.iter().for_each(|(group, rebalance)| report(group, rebalance));
        if !is_tracing() {
            return;
        }
        let mut ended = ended.iter();
        for (group, phase) in phases {
            let name = match phase {
                Phase::Join => "rebalance join",
                Phase::Sync => "rebalance sync",
                Phase::Assign => "rebalance assign",
                Phase::Reconcile => "rebalance reconcile",
                Phase::Settled => {
                    if let Some((traced, (_, outcome))) = self.0.remove(&(partition, group)).zip(ended.next())
                    {
                        traced.end(outcome);
                    }
                    continue;
                }
            };
            if self.0.len() < MAX_TRACED || self.0.contains_key(&(partition, group.clone())) {
                self.0
                    .entry((partition, group))
                    .or_insert_with_key(|(_, it)| Traced::new(it))
                    .enter(phase, name);
            }
        }
    }

    /// Ends the spans of a partition that is no longer coordinated here.
    pub fn abandon(&mut self, partition: PartitionId) {
        self.0.retain(|(of, _), _| *of != partition);
    }
}

impl Traced {
    /// It joins the trace of the request that causes it, or else has one of its own.
    fn new(group: &str) -> Self {
        let whole = span!(
            Parent::current().or_else(Parent::root),
            "rebalance",
            messaging.consumer.group.name = group,
            loglane.cause = Empty,
            loglane.generation = Empty,
            loglane.members = Empty,
            loglane.moved = Empty,
            loglane.waited_for = Empty,
        );
        Self { phase: None, whole }
    }

    fn enter(&mut self, phase: Phase, name: &str) {
        if self.phase.as_ref().is_none_or(|(present, _)| *present != phase) {
            self.phase.take();
            self.phase = Some((phase, span!(Parent::of(&self.whole), "phase", otel.name = name)));
        }
    }

    fn end(self, outcome: &Rebalance) {
        self.whole
            .record("loglane.cause", display(&outcome.cause))
            .record("loglane.generation", outcome.generation)
            .record("loglane.members", outcome.members as i64)
            .record("loglane.moved", outcome.moved as i64)
            .record("loglane.waited_for", outcome.waited_for.as_deref());
    }
}

fn report(group: &str, Rebalance { cause, generation, members, waited_for, took, moved, .. }: &Rebalance) {
    TIMINGS.rebalance_seconds.observe(*took);
    let (waited_for, took_ms) = (waited_for.as_deref(), took.as_millis() as u64);
    tracing::info!(group, generation, members, %cause, waited_for, took_ms, moved, "group rebalanced");
}
