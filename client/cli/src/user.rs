//! `loglane user`

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use crate::console::confirm;
use crate::error::{Error, Result};
use crate::login::first_line;
use crate::session::Session;
use crate::table::Table;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the users that the cluster stores
    #[command(visible_alias = "ls")]
    List,
    /// Create a user or change a password, which is the first line of standard input
    #[command(visible_alias = "create", after_help = "For example:  loglane user set billing < password.txt")]
    Set {
        name: String,
        /// Read the new password from this file instead
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// Delete a user; its ACLs stay
    #[command(visible_alias = "rm")]
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

impl Command {
    pub async fn run(&self, session: &Session) -> Result {
        match self {
            Self::List => {
                let users = session.admin.users().await?;
                session.show(&users, || {
                    let mut table = Table::new(["USER", "MECHANISMS"]);
                    for user in &users {
                        table.row([&user.name, &user.mechanisms.join(",")]);
                    }
                    table
                })
            }
            Self::Set { name, file } => {
                let name = name.trim();
                session.admin.set_user(name, &password(file.as_deref())?).await?;
                session.say(&json!({ "user": name }), format_args!("Set the password of {name}."))
            }
            Self::Delete { name, yes } => {
                let name = name.trim();
                confirm(*yes, format_args!("Delete user {name}?"))?;
                session.admin.delete_user(name).await?;
                session.say(&json!({ "user": name, "deleted": true }), format_args!("Deleted {name}."))
            }
        }
    }
}

fn password(file: Option<&Path>) -> Result<String> {
    let line = match file {
        Some(path) => {
            let unreadable = |error| Error::Usage(format!("cannot read {path:?}: {error}"));
            BufReader::new(File::open(path).map_err(unreadable)?).lines().next()
        }
        None if io::stdin().is_terminal() => {
            return Err(Error::Usage(
                "the terminal would show the password; pipe it in, or redirect a file".into(),
            ));
        }
        None => io::stdin().lines().next(),
    };
    let line =
        line.transpose().map_err(|error| Error::Failed(format!("cannot read the password: {error}")))?;
    Ok(first_line(&line.unwrap_or_default()).into())
}
