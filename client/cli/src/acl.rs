//! `loglane acl`

use clap::{Args, Subcommand};
use loglane_client::admin::Acl;

use crate::console::{aside, confirm, is_interactive};
use crate::error::{Error, Result};
use crate::session::Session;
use crate::table::Table;
use crate::text::plural;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the ACLs that match the options, or all
    #[command(visible_alias = "ls")]
    List(Selection),
    /// Allow or deny a user each of the operations on each of the resources
    #[command(
        visible_alias = "create",
        after_help = "For example:  loglane acl add --principal billing --operation read --topic orders --group billing"
    )]
    Add(Selection),
    /// Delete the ACLs that match the options
    #[command(visible_alias = "rm")]
    Delete {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Debug, Args)]
pub struct Selection {
    /// A user's name, or * for everyone
    #[arg(long, value_name = "NAME", value_parser = word)]
    principal: Option<String>,
    /// read, write, create, delete, alter, describe, describe-configs, alter-configs or all; may be repeated
    #[arg(long, value_delimiter = ',', value_parser = word)]
    operation: Vec<String>,
    /// A topic, or * for all; may be repeated
    #[arg(long, value_parser = word)]
    topic: Vec<String>,
    /// A group, or * for all; may be repeated
    #[arg(long, value_parser = word)]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "ID", value_parser = word)]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
    /// Deny, which wins over any ACL that allows
    #[arg(long)]
    deny: bool,
    /// Only for clients at this IP address
    #[arg(long, value_name = "IP", value_parser = word)]
    host: Option<String>,
}

/// An empty one, as from a variable that is not set, would match everything.
fn word(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it cannot be empty") } else { Ok(text.trim().into()) }
}

impl Command {
    pub async fn run(&self, session: &Session) -> Result {
        let acls = match self {
            Self::List(selection) => selection.find(session).await?,
            Self::Add(selection) => {
                let acls = selection.completed()?;
                session.admin.create_acls(&acls).await?;
                acls
            }
            Self::Delete { selection, yes } => {
                if selection.filters() == [Acl::default()] {
                    return Err(Error::Usage(
                        "say which ACLs to delete, as with --principal or --topic".into(),
                    ));
                }
                let acls = selection.find(session).await?;
                if acls.is_empty() {
                    return Err(
                        Error::Failed("no ACL matches".into()).advise("`loglane acl list` shows them all.")
                    );
                }
                if !yes && is_interactive() {
                    aside(table(&acls));
                }
                confirm(*yes, format_args!("Delete {}?", plural(acls.len(), "ACL")))?;
                session.admin.delete_acls(&acls).await?;
                acls
            }
        };
        session.show(&acls, || table(&acls))
    }
}

impl Selection {
    /// One for each operation on each resource, empty where no option says anything.
    fn filters(&self) -> Vec<Acl> {
        let named =
            [("topic", &self.topic), ("group", &self.group), ("transactional-id", &self.transactional_id)];
        let named =
            named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        let mut resources: Vec<_> =
            named.chain(self.cluster.then_some(("cluster", "kafka-cluster"))).collect();
        resources.resize(resources.len().max(1), ("", ""));
        let mut operations = self.operation.clone();
        operations.resize(operations.len().max(1), String::new());
        let acl = |(resource_type, name): (&str, &str), operation: &String| Acl {
            principal: self.principal.clone().unwrap_or_default(),
            permission: if self.deny { "deny" } else { "" }.into(),
            operation: operation.clone(),
            resource_type: resource_type.into(),
            name: name.into(),
            pattern: if self.prefixed && resource_type != "cluster" { "prefixed" } else { "" }.into(),
            host: self.host.clone().unwrap_or_default(),
        };
        resources
            .into_iter()
            .flat_map(|resource| operations.iter().map(move |it| acl(resource, it)))
            .collect()
    }

    fn completed(&self) -> Result<Vec<Acl>> {
        let mut acls = self.filters();
        for Acl { principal, permission, operation, resource_type, pattern, host, .. } in &mut acls {
            if principal.is_empty() || operation.is_empty() || resource_type.is_empty() {
                let needs =
                    "--principal, --operation, and one of --topic, --group, --transactional-id and --cluster";
                return Err(Error::Usage(format!("an ACL needs {needs}")));
            }
            for (field, default) in [(permission, "allow"), (pattern, "literal"), (host, "*")] {
                if field.is_empty() {
                    *field = default.into();
                }
            }
        }
        Ok(acls)
    }

    async fn find(&self, session: &Session) -> Result<Vec<Acl>> {
        let (mut found, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for filter in self.filters() {
            found
                .extend(session.admin.acls(filter).await?.into_iter().filter(|acl| seen.insert(acl.clone())));
        }
        Ok(found)
    }
}

fn table(acls: &[Acl]) -> Table<7> {
    let mut table =
        Table::new(["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"]);
    for Acl { principal, permission, operation, resource_type, name, pattern, host } in acls {
        table.row([principal, permission, operation, resource_type, name, pattern, host]);
    }
    table
}
