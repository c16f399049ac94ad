//! One run, from an empty sandbox to its report.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::plan::Plan;
use crate::recorder::Recorder;
use crate::workload::LONGEST_TRANSACTION;
use crate::{nemesis, report, shell, survey, workload};

/// How long each step before the first fault may take.
pub const STARTUP: Duration = Duration::from_secs(180);

/// What the parts of a run share.
pub struct Run {
    pub plan: Plan,
    pub recorder: Arc<Recorder>,
    pub cluster: Cluster,
    /// While this is set, one member of each group does nothing.
    pub consumer_paused: AtomicBool,
    /// How often librdkafka did not return from a call.
    pub abandoned_calls: AtomicUsize,
    over: AtomicBool,
}

impl Run {
    /// Whether clients should go on.
    pub fn is_on(&self) -> bool {
        !self.over.load(Ordering::Relaxed)
    }

    /// Records a wait that ran out as a hang. Returns whether all is well.
    pub fn expect(&self, what: &str, waited: Result<()>) -> bool {
        waited.map_err(|error| self.recorder.breakdown(format!("{what} {error:#}"))).is_ok()
    }
}

pub async fn run(plan: Plan) -> Result<()> {
    let recorder = Arc::new(Recorder::new());
    let cluster = Cluster::found(&plan, recorder.clone()).await?;
    let (consumer_paused, abandoned_calls, over) = Default::default();
    let run = Arc::new(Run { plan, recorder, cluster, consumer_paused, abandoned_calls, over });
    tokio::select! {
        error = run.cluster.supervise() => return Err(error),
        driven = drive(&run) => driven?,
    }
    run.cluster.look_for_panics()?;
    let history = run.recorder.history();
    let anomalies = loglane_checkers::check(&history, run.plan.recovery);
    report::write(&run.plan, &history, &anomalies, run.abandoned_calls.load(Ordering::Relaxed))
}

async fn drive(run: &Arc<Run>) -> Result<()> {
    let started = async {
        shell::retry(STARTUP, || run.cluster.all_ready()).await?;
        shell::retry(STARTUP, || workload::create_topics(run)).await?;
        shell::retry(STARTUP, || workload::commit_starts(run)).await
    };
    started.await.context("the cluster did not start")?;
    let mut clients = JoinSet::new();
    workload::start(run, &mut clients);
    shell::retry(STARTUP, || async {
        workload::served_since(run, Duration::ZERO)?;
        workload::transacted_since(run, Duration::ZERO)
    })
    .await
    .context("the cluster never served")?;

    let healthy = nemesis::strike(run).await? && {
        let healed = run.recorder.now();
        let resumed = shell::retry(run.plan.patience() + LONGEST_TRANSACTION, || async {
            workload::transacted_since(run, healed)
        });
        run.expect("transactions did not resume", resumed.await)
    };
    run.over.store(true, Ordering::Relaxed);
    let patience = if healthy { run.plan.patience() } else { run.plan.recovery };
    let stopped = async {
        while let Some(ended) = clients.join_next().await {
            ended?.context("a client failed")?;
        }
        anyhow::Ok(())
    };
    match tokio::time::timeout(patience + LONGEST_TRANSACTION, stopped).await {
        Ok(stopped) => stopped?,
        Err(_) => {
            run.recorder.breakdown(format!("{} clients had no answer after {patience:?}", clients.len()))
        }
    }
    // This does not wait, as a client on a thread of its own cannot be stopped.
    drop(clients);
    survey::record_the_end(run, patience).await;
    Ok(())
}
