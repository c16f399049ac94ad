//! A network namespace for each node, joined by a bridge that lies with the clients in the run's own namespace.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Result;

use super::NodeId;
use crate::shell;

/// Stands for the clients where a node is expected.
pub const CLIENTS: NodeId = 254;

/// Drops this percentage of the packets that go one way between two hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub from: NodeId,
    pub to: NodeId,
    pub percent: u8,
}

pub fn address(id: NodeId) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, id as u8)
}

pub async fn make_bridge() -> Result<()> {
    shell::run("ip link set lo up").await?;
    // Without an address of its own, a bridge takes on that of a port, and so changes it when a node joins.
    shell::run("ip link add name br0 address 02:00:00:00:00:fe up type bridge").await?;
    shell::run(&format!("ip address add {}/24 dev br0", address(CLIENTS))).await
}

pub async fn make_host(id: NodeId) -> Result<()> {
    for line in [
        format!("ip netns add node{id}"),
        format!("ip link add name port{id} master br0 up type veth peer name eth0 netns node{id}"),
        format!("{} ip address add {}/24 dev eth0", enter(id), address(id)),
        format!("{} ip link set eth0 up", enter(id)),
        format!("{} ip link set lo up", enter(id)),
    ] {
        shell::run(&line).await?;
    }
    Ok(())
}

/// A command that runs its arguments on a node's host, in a session of its own as a service has. The kernel shares the
/// processor out by session, so the clients' many threads do not starve it.
pub fn command_on(id: NodeId) -> Command {
    let mut command = Command::new("setsid");
    command.args(enter(id).split(' '));
    command
}

/// `ip netns exec` would copy the mounts too, and so keep the other nodes' disks from being unmounted.
fn enter(id: NodeId) -> String {
    format!("nsenter --net=/run/netns/node{id}")
}

/// Replaces all cuts, in one step.
pub async fn apply(cuts: &[Cut]) -> Result<()> {
    let mut script = "flush ruleset; add table bridge chaos; add chain bridge chaos cuts; ".to_owned();
    for hook in ["input", "forward", "output"] {
        script += &format!("add chain bridge chaos {hook} {{ type filter hook {hook} priority 0; }}; ");
        script += &format!("add rule bridge chaos {hook} jump cuts; ");
    }
    for &Cut { from, to, percent } in cuts {
        let chance = if percent < 100 { format!("numgen random mod 100 < {percent}") } else { String::new() };
        script += &format!(
            "add rule bridge chaos cuts ip saddr {} ip daddr {} {chance} drop; ",
            address(from),
            address(to)
        );
    }
    shell::finish(tokio::process::Command::new("nft").arg(script)).await
}
