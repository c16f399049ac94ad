//! What a command runs with: a runtime, a connection, and a way to print.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::time::Duration;

use loglane_client::admin::Admin;
use loglane_client::{Client, ErrorReason};
use serde::Serialize;

use crate::console;
use crate::error::{Error, Result};
use crate::options::{Common, Output};
use crate::text::{escape_json, nearest, printable};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a node that was started a moment ago, and short enough to report a wrong address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Session {
    pub client: Client,
    pub admin: Admin,
    pub output: Output,
    pub timeout: Duration,
}

pub fn run(common: &Common, command: impl AsyncFnOnce(&Session) -> Result) -> Result {
    // The command has this thread to block on its input and output. The worker keeps the connections alive.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(|error| Error::Failed(format!("cannot start: {error}")))?;
    let ran = runtime.block_on(async {
        let (Common { server, output, .. }, timeout) = (common, common.timeout.unwrap_or(TIMEOUT));
        let builder =
            common.login.apply(Client::builder(server).client_id("loglane-cli").timeout(timeout))?;
        let client = builder.connect_timeout(common.timeout.unwrap_or(CONNECT_TIMEOUT)).connect().await?;
        command(&Session { admin: client.admin(), client, output: *output, timeout }).await
    });
    // A read of standard input cannot be cancelled, and may never return.
    runtime.shutdown_background();
    ran
}

impl Session {
    /// Prints a result as JSON, or else as `text`, which must be safe for a terminal.
    pub fn show<T: Display>(&self, result: &impl Serialize, text: impl FnOnce() -> T) -> Result {
        if self.output == Output::Text {
            return console::write(text().to_string().as_bytes());
        }
        // In a pipe each result is one line, also when there are several.
        let json = if io::stdout().is_terminal() {
            serde_json::to_vec_pretty(result)
        } else {
            serde_json::to_vec(result)
        };
        let mut out = Vec::new();
        escape_json(&json.expect("results have only text for keys"), &mut out);
        out.push(b'\n');
        console::write(&out)
    }

    /// Prints a result as JSON, or else a sentence about it.
    pub fn say(&self, result: &impl Serialize, sentence: impl Display) -> Result {
        self.show(result, || printable(sentence.to_string()) + "\n")
    }

    /// If the topic turned out not to exist, adds what the user may have meant.
    pub async fn about_topic<T>(&self, topic: &str, result: Result<T, impl Into<Error>>) -> Result<T> {
        match result.map_err(Into::into) {
            Err(error) if error.is(ErrorReason::UnknownTopic) => {
                let topics = self.admin.topics().await.unwrap_or_default();
                Err(error.advise(match nearest(topic, topics.iter().map(|topic| topic.name.as_str())) {
                    Some(name) => format!("Did you mean {name}?"),
                    None => format!("`loglane topic create {topic}` creates it, and `loglane topic list` shows the others."),
                }))
            }
            other => other,
        }
    }

    /// The same for a group.
    pub async fn about_group<T>(&self, group: &str, result: Result<T, impl Into<Error>>) -> Result<T> {
        match result.map_err(Into::into) {
            Err(error) if error.is(ErrorReason::UnknownGroup) => {
                let groups = self.admin.groups().await.unwrap_or_default();
                Err(error.advise(match nearest(group, groups.iter().map(|group| group.group.as_str())) {
                    Some(name) => format!("Did you mean {name:?}?"),
                    None => "`loglane group list` shows the groups. One begins when its first consumer does."
                        .into(),
                }))
            }
            other => other,
        }
    }
}
