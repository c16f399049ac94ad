//! Faults of the network.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::{Fault, Strike};
use crate::cluster::NodeId;
use crate::cluster::network::{CLIENTS, Cut, apply};

impl Strike<'_> {
    pub(super) async fn cut(&mut self) -> Result<()> {
        let (victims, rest) = (&self.victims[..], &self.rest[..]);
        let cuts = match self.fault {
            Fault::PartitionAll => one_way(victims, victims, 100),
            Fault::Bridge => {
                self.detail = format!("reach only node {}", rest[0]);
                both_ways(victims, &rest[1..], 100)
            }
            Fault::OneWay if self.random.bool() => {
                self.detail = "cannot be heard".to_owned();
                one_way(victims, rest, 100)
            }
            Fault::OneWay => {
                self.detail = "cannot hear".to_owned();
                one_way(rest, victims, 100)
            }
            Fault::PacketLoss => {
                let percent = self.random.u8(5..=30);
                self.detail = format!("{percent}%");
                both_ways(victims, &[rest, &[CLIENTS]].concat(), percent)
            }
            Fault::CutClients => both_ways(victims, &[CLIENTS], 100),
            Fault::LoseAnswers => one_way(victims, &[CLIENTS], 100),
            _ => both_ways(victims, rest, 100),
        };
        if self.fault == Fault::Flapping {
            for _ in 0..5 {
                for cuts in [&cuts[..], &[]] {
                    apply(cuts).await?;
                    sleep(Duration::from_millis(self.random.u64(100..1200))).await;
                }
            }
            return Ok(());
        }
        apply(&cuts).await?;
        self.hold().await;
        apply(&[]).await
    }
}

fn one_way(from: &[NodeId], to: &[NodeId], percent: u8) -> Vec<Cut> {
    from.iter().flat_map(|&from| to.iter().map(move |&to| Cut { from, to, percent })).collect()
}

fn both_ways(these: &[NodeId], those: &[NodeId], percent: u8) -> Vec<Cut> {
    [one_way(these, those, percent), one_way(those, these, percent)].concat()
}
