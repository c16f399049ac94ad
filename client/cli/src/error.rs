//! Why a command failed, and what to do about it.

use std::io;
use std::process::ExitCode;

use loglane_client::{ErrorKind, ErrorReason};

use crate::console::note;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Error {
    Client(loglane_client::Error),
    /// The options cannot be used.
    Usage(String),
    Failed(String),
    /// An error, and a line to follow it.
    Advised(Box<Error>, String),
    /// Nobody reads the output any more, as after `| head`. That is no failure.
    ClosedPipe,
}

impl Error {
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self::Advised(Box::new(self), advice.into())
    }

    pub fn is(&self, reason: ErrorReason) -> bool {
        match self {
            Self::Client(error) => error.is(reason),
            Self::Advised(error, _) => error.is(reason),
            _ => false,
        }
    }

    pub fn output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Failed(format!("cannot write to standard output: {error}")),
        }
    }

    /// Says what happened, and gives the exit code: 2 for a mistake in the options, as clap does.
    pub fn report(self) -> ExitCode {
        let (message, advice, code) = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Advised(error, advice) => {
                let code = error.report();
                note(format_args!("  {advice}"));
                return code;
            }
            Self::Usage(message) => (message, Vec::new(), 2),
            Self::Failed(message) => (message, Vec::new(), 1),
            Self::Client(error) => {
                (error.to_string(), advice(&error), 1 + u8::from(error.kind() == ErrorKind::InvalidInput))
            }
        };
        note(format_args!("error: {message}"));
        advice.iter().for_each(|advice| note(format_args!("  {advice}")));
        ExitCode::from(code)
    }
}

fn advice(error: &loglane_client::Error) -> Vec<&'static str> {
    use ErrorReason::*;
    let next = match error.kind() {
        ErrorKind::Connection => Some(
            "Start a node with `loglane serve`, or give a node's gRPC address (port 9093 unless changed) with --server. A node with TLS needs --ca-file or --tls.",
        ),
        ErrorKind::Cluster(TopicExists) => {
            Some("`loglane topic alter` changes it, and --if-not-exists accepts it as it is.")
        }
        ErrorKind::Cluster(UnknownPartition) => Some("`loglane topic describe` lists a topic's partitions."),
        ErrorKind::Cluster(Unauthenticated) => {
            Some("Log in with --user and LOGLANE_PASSWORD, or with --cert-file.")
        }
        ErrorKind::Cluster(PermissionDenied) => Some("An operator can allow it with `loglane acl add`."),
        ErrorKind::Cluster(UnknownUser) => Some("`loglane user list` lists the users."),
        ErrorKind::Cluster(UnknownNode) => Some("`loglane cluster status` lists the nodes."),
        ErrorKind::Cluster(UnknownMember) => Some("`loglane group describe` lists a group's members."),
        ErrorKind::Cluster(GroupNotEmpty) => {
            Some("Stop its consumers first; `loglane group describe` lists them.")
        }
        ErrorKind::Cluster(MoveInProgress) => Some("`loglane cluster moves` shows what is moving."),
        ErrorKind::Cluster(RecordTooLarge) => {
            Some("`loglane topic alter TOPIC --config max.message.bytes=N` raises the limit.")
        }
        ErrorKind::Cluster(DiskFull) => {
            Some("Free some space, as with `loglane topic trim`; writing then resumes by itself.")
        }
        ErrorKind::Cluster(
            TimedOut | Unavailable | NotLeader | NotCoordinator | CoordinatorNotAvailable | NotEnoughReplicas,
        ) => Some("`loglane cluster status` shows which nodes are down, and --timeout waits longer."),
        _ => None,
    };
    let doubt = error.is_outcome_unknown().then_some("It may have taken effect all the same.");
    doubt.into_iter().chain(next).collect()
}

impl From<loglane_client::Error> for Error {
    fn from(error: loglane_client::Error) -> Self {
        Self::Client(error)
    }
}
