//! Finds the cluster before the data directory is touched, so that a refusal leaves it as it was.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::dial::LONGEST_PAUSE;
use super::handshake::{hear, introduce};
use super::message::{Channel, Hello};
use super::network::Network;
use super::roster::Roster;
use super::wire::Wire;
use crate::{Fatal, StartError};

const PROBE_TIMEOUT: Duration = Duration::from_millis(300);
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);
const JOIN_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn admit(
    roster: &mut Roster,
    dir: &Path,
    network: &dyn Network,
    join: Option<&str>,
) -> Result<(), StartError> {
    if roster.identity.manifest.is_some() {
        return confirm(roster, dir, network, join).await;
    }
    let answer = match join {
        Some(address) => tokio::select! {
            biased;
            answer = ask_to_join(roster, network, address) => Some(answer?),
            call = await_recall(roster, network) => Some(call),
        },
        // It may be the wiped founder of a cluster that has grown since, whose nodes keep dialling it.
        None if roster.peers().is_empty() => {
            timeout(LONGEST_PAUSE * 3 / 2, await_recall(roster, network)).await.ok()
        }
        None => None,
    };
    answer.iter().for_each(|hello| roster.adopt(hello));
    roster.found();
    match roster.standing() {
        Err(Fatal::Decommissioned) => Err(StartError::RetiredId(roster.identity.me.node)),
        standing => standing.map_err(StartError::Founding),
    }
}

/// Asks the peers whether this directory is still theirs. Those that are down are not waited for.
async fn confirm(
    roster: &mut Roster,
    dir: &Path,
    network: &dyn Network,
    join: Option<&str>,
) -> Result<(), StartError> {
    roster.standing().map_err(StartError::Founding)?;
    let own = roster.hello(Channel::Probe);
    let ask = async |address: &str| {
        Some(timeout(PROBE_TIMEOUT, introduce(network, address, || own.clone())).await.ok()?.ok()?.1)
    };
    let peers: Vec<_> = roster.peers().into_iter().filter_map(|node| roster.address(node)).collect();
    let (answers, seed) =
        tokio::join!(join_all(peers.iter().map(|address| ask(address))), async { ask(join?).await });
    let answers: Vec<_> = answers.into_iter().flatten().collect();

    let is_ours = |hello: &Hello| hello.cluster_id == own.cluster_id;
    if let Some(address) = join {
        let is_foreign = |seed: &Hello| seed.founded && !is_ours(seed) && !answers.iter().any(is_ours);
        let has_been_alone = peers.is_empty() && roster.identity.book.gone.is_empty();
        if has_been_alone || seed.as_ref().is_some_and(is_foreign) {
            return Err(StartError::CannotJoin { dir: dir.into(), address: address.into() });
        }
    }
    for hello in answers.iter().chain(&seed).filter(|hello| is_ours(hello)) {
        check_id(roster, hello)?;
        roster.read_book(&hello.book);
    }
    answers.iter().for_each(|hello| roster.remember(hello));
    roster.check_cluster(dir)?;
    roster.standing().map_err(StartError::Founding)
}

async fn ask_to_join(roster: &Roster, network: &dyn Network, address: &str) -> Result<Hello, StartError> {
    let mut said = String::new();
    loop {
        let exchange = timeout(JOIN_TIMEOUT, introduce(network, address, || roster.hello(Channel::Probe)));
        let obstacle = match exchange.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((_, hello)) if hello.founded => {
                let refused = |reason| StartError::JoinRefused { address: address.into(), reason };
                hello.check_version().map_err(refused)?;
                return check_id(roster, &hello).map(|()| hello);
            }
            Ok(_) => "its cluster is not founded yet".into(),
            Err(error) => error.to_string(),
        };
        if obstacle != said {
            info!("waiting to join through the peer address {address}: {obstacle}");
            said = obstacle;
        }
        sleep(JOIN_PAUSE).await;
    }
}

fn check_id(roster: &Roster, answer: &Hello) -> Result<(), StartError> {
    match &answer.your_id_is_at {
        Some(address) => Err(StartError::IdInUse { node: roster.identity.me.node, address: address.clone() }),
        None => Ok(()),
    }
}

/// Resolves when a node that counts this one as a member dials it.
async fn await_recall(roster: &Roster, network: &dyn Network) -> Hello {
    loop {
        let Ok(connection) = network.accept().await else {
            sleep(JOIN_PAUSE).await;
            continue;
        };
        if let Ok(Ok(hello)) = timeout(PROBE_TIMEOUT, hear(&mut Wire::new(connection))).await
            && roster.is_recalled_by(&hello)
        {
            return hello;
        }
    }
}
