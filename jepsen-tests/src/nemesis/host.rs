//! Faults of processes and their disks.

use anyhow::Result;
use futures_util::future::try_join_all;
use rustix::process::Signal;

use super::{Fault, Strike};
use crate::cluster::Disk;
use crate::shell;

impl Strike<'_> {
    pub(super) async fn harm(&mut self) -> Result<()> {
        let (cluster, disk) = (&self.run.cluster, Disk(self.victims[0]));
        match self.fault {
            Fault::Kill | Fault::KillAll => {
                self.kill().await?;
                self.hold().await;
                self.start()
            }
            Fault::Pause => {
                self.signal(Signal::STOP)?;
                self.hold().await;
                self.signal(Signal::CONT)
            }
            Fault::RollingRestart => self.roll().await,
            Fault::PowerLoss | Fault::PowerLossAll => {
                // Stopped first, so that none sees its own disk fail or outlives another's.
                self.signal(Signal::STOP)?;
                self.disks().try_for_each(Disk::cut_power)?;
                self.reboot().await?;
                self.hold().await;
                self.start()
            }
            Fault::FailingSync => {
                self.allow_exit(true);
                disk.cut_power()?;
                self.hold().await;
                self.reboot().await?;
                self.allow_exit(false);
                self.start()
            }
            Fault::FullDisk => self.fill().await,
            Fault::FlipBits | Fault::TruncateFile => {
                self.kill().await?;
                self.detail = match self.fault {
                    Fault::FlipBits => {
                        let flips = (0..self.random.u8(1..=3)).map(|_| disk.flip_bit(&mut self.random));
                        flips.collect::<Result<Vec<_>>>()?.join(", ")
                    }
                    _ => disk.truncate_file(&mut self.random)?,
                };
                self.start()?;
                self.hold().await;
                Ok(())
            }
            Fault::WipeDisk => {
                self.kill().await?;
                cluster.reinstall(disk.0).await?;
                self.hold().await;
                Ok(())
            }
            Fault::RestoreDisk => {
                self.signal(Signal::STOP)?;
                disk.back_up().await?;
                self.signal(Signal::CONT)?;
                self.hold().await;
                self.kill().await?;
                disk.restore().await?;
                self.start()?;
                self.await_ready(disk.0).await;
                Ok(())
            }
            fault => unreachable!("{fault:?} is of another class"),
        }
    }

    async fn roll(&mut self) -> Result<()> {
        for victim in self.victims.clone() {
            self.run.cluster.stop(victim, Signal::TERM).await?;
            self.run.cluster.start(victim)?;
            if !self.await_ready(victim).await {
                break;
            }
        }
        Ok(())
    }

    async fn fill(&mut self) -> Result<()> {
        let mebibytes = [0, 16, 128][self.random.usize(..3)];
        self.detail = format!("{mebibytes} MiB free");
        // With no room at all a write fails, and a node that cannot write stops.
        let may_stop = mebibytes == 0;
        if may_stop {
            self.allow_exit(true);
        }
        self.disks().try_for_each(|disk| disk.fill(mebibytes << 20))?;
        self.hold().await;
        self.disks().try_for_each(Disk::make_room)?;
        for victim in self.victims.clone() {
            self.await_ready(victim).await;
        }
        if may_stop {
            self.allow_exit(false);
        }
        Ok(())
    }

    pub(super) async fn await_ready(&mut self, node: i32) -> bool {
        let ready = shell::retry(self.run.plan.patience(), || self.run.cluster.ready(node)).await;
        self.sound &= self.run.expect("a node did not come back", ready);
        self.sound
    }

    fn disks(&self) -> impl Iterator<Item = Disk> {
        self.victims.iter().copied().map(Disk)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        self.victims.iter().try_for_each(|&victim| self.run.cluster.signal(victim, signal))
    }

    fn start(&self) -> Result<()> {
        self.victims.iter().try_for_each(|&victim| self.run.cluster.start(victim))
    }

    fn allow_exit(&self, allowed: bool) {
        self.victims.iter().for_each(|&victim| self.run.cluster.allow_exit(victim, allowed));
    }

    async fn kill(&self) -> Result<()> {
        try_join_all(self.victims.iter().map(|&victim| self.run.cluster.kill(victim))).await.map(drop)
    }

    async fn reboot(&self) -> Result<()> {
        self.kill().await?;
        try_join_all(self.disks().map(Disk::remount)).await.map(drop)
    }
}
