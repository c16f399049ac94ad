//! Loglane's client commands: all of the `loglane` binary that talks to a running cluster.

mod acl;
mod cluster;
mod configs;
mod console;
mod consume;
mod decommission;
mod error;
mod format;
mod group;
mod login;
mod options;
mod produce;
mod session;
mod table;
mod text;
mod time;
mod topic;
mod user;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use clap_complete::Shell;

pub use crate::decommission::ORDINALS;
use crate::error::Error;
use crate::options::{Common, choice};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write records from standard input, one a line
    Produce(Box<Connected<produce::Produce>>),
    /// Print records
    Consume(Box<Connected<consume::Consume>>),
    /// Create, inspect, change and delete topics
    #[command(visible_alias = "topics")]
    Topic(Box<Connected<Nested<topic::Command>>>),
    /// Inspect, move and delete consumer groups
    #[command(visible_alias = "groups")]
    Group(Box<Connected<Nested<group::Command>>>),
    /// Inspect the cluster and drain its nodes
    Cluster(Box<Connected<Nested<cluster::Command>>>),
    /// Create, list and delete users
    #[command(visible_alias = "users")]
    User(Box<Connected<Nested<user::Command>>>),
    /// Say what users may do
    #[command(visible_alias = "acls")]
    Acl(Box<Connected<Nested<acl::Command>>>),
    /// Print a script that completes commands in a shell
    #[command(after_help = "For example, in ~/.bashrc:  source <(loglane completions bash)")]
    Completions {
        #[arg(value_parser = choice::<Shell>())]
        shell: Shell,
    },
}

#[derive(Debug, Args)]
pub struct Connected<T: Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
pub struct Nested<T: Subcommand> {
    #[command(subcommand)]
    command: T,
}

/// Runs a command to its end. `root` is the whole command line, for completions.
pub fn run(command: Command, mut root: clap::Command) -> ExitCode {
    let ran = match command {
        Command::Produce(it) => session::run(&it.common, async |session| it.own.run(session).await),
        Command::Consume(it) => session::run(&it.common, async |session| it.own.run(session).await),
        Command::Topic(it) => session::run(&it.common, async |session| it.own.command.run(session).await),
        Command::Group(it) => session::run(&it.common, async |session| it.own.command.run(session).await),
        Command::Cluster(it) => session::run(&it.common, async |session| it.own.command.run(session).await),
        Command::User(it) => session::run(&it.common, async |session| it.own.command.run(session).await),
        Command::Acl(it) => session::run(&it.common, async |session| it.own.command.run(session).await),
        Command::Completions { shell } => {
            // Given standard output itself, the generator panics at a closed pipe.
            let (mut script, name) = (Vec::new(), root.get_name().to_owned());
            clap_complete::generate(shell, &mut root, name, &mut script);
            console::write(&script)
        }
    };
    ran.map_or_else(Error::report, |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_well_formed() {
        Command::augment_subcommands(clap::Command::new("loglane")).debug_assert();
    }
}
