//! The authorizer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loglane_broker::cluster::Topics;
use loglane_broker::{Broker, Error};
use loglane_state::access::{Operation, Resource, Who};
use loglane_state::config::excerpt;
use loglane_state::metadata::TopicRef;

use crate::Guard;

/// A client whose user is known. Every check reads the ACLs as they are now.
#[derive(Clone)]
pub struct Caller {
    pub(crate) guard: Arc<Guard>,
    pub user: Arc<str>,
    pub address: SocketAddr,
}

impl Caller {
    /// For leaving things out of a listing. [`Self::check`] is for refusing.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.is_unrestricted()
            || self.guard.broker.get().is_some_and(|broker| {
                let verdict = broker.access().acls.verdict(self.who(), operation, resource);
                verdict.unwrap_or(self.guard.allows_without_acls)
            })
    }

    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Error> {
        if self.may(operation, resource) {
            return Ok(());
        }
        self.guard.denials.fetch_add(1, Relaxed);
        let message = format!("user {} lacks {} on {resource}", excerpt(&self.user), operation.name());
        Err(Error::Denied { resource_type: resource.kind(), message: message.into() })
    }

    /// The same for a topic that the caller has not named, and whose name it must not learn.
    pub fn check_unnamed(&self, operation: Operation, topic: &str) -> Result<(), Error> {
        let resource = Resource::Topic(topic);
        self.check(operation, resource).map_err(|error| {
            if self.may(Operation::Describe, resource) {
                return error;
            }
            let message =
                format!("user {} lacks {} on one of the topics", excerpt(&self.user), operation.name());
            Error::Denied { resource_type: resource.kind(), message: message.into() }
        })
    }

    /// For creating and deleting topics, which can also be granted on the cluster.
    pub fn check_topic_or_cluster(&self, operation: Operation, topic: &str) -> Result<(), Error> {
        if self.may(operation, Resource::Cluster) {
            Ok(())
        } else {
            self.check(operation, Resource::Topic(topic))
        }
    }

    /// [`Broker::describe_topics`], for the topics that the caller may describe, and create if they are missing.
    pub async fn describe_topics(
        &self,
        broker: &Broker,
        wanted: Option<&[TopicRef]>,
        auto_create: bool,
    ) -> Topics {
        if self.is_unrestricted() {
            return broker.describe_topics(wanted, auto_create).await;
        }
        let Some(wanted) = wanted else {
            let mut all = broker.describe_topics(None, false).await;
            all.topics.retain(|topic| {
                topic.as_ref().is_ok_and(|it| self.may(Operation::Describe, Resource::Topic(&it.name)))
            });
            return all;
        };
        let (mut allowed, mut creates) = (Vec::new(), false);
        let screen = |topic: &TopicRef| {
            if let Some(name) = topic.as_name() {
                self.check(Operation::Describe, Resource::Topic(name))?;
                if auto_create && broker.settings().auto_create_topics && broker.topic(name).is_none() {
                    self.check_topic_or_cluster(Operation::Create, name)?;
                    creates = true;
                }
            }
            allowed.push(topic.clone());
            Ok(())
        };
        let verdicts: Vec<Result<(), Error>> = wanted.iter().map(screen).collect();
        let mut view = broker.describe_topics(Some(&allowed), creates).await;
        // Only now are the names known of those that were asked for by id.
        let mut found = std::mem::take(&mut view.topics).into_iter().map(|topic| {
            topic.and_then(|topic| self.check_unnamed(Operation::Describe, &topic.name).map(|()| topic))
        });
        let merged =
            verdicts.into_iter().map(|verdict| verdict.and_then(|()| found.next().expect("one for each")));
        view.topics = merged.collect();
        view
    }

    /// Whoever may write to any topic may have a producer id.
    pub fn check_producer_id(&self) -> Result<(), Error> {
        let writes = || {
            self.guard.broker.get().is_some_and(|broker| broker.access().acls.allows_some_write(self.who()))
        };
        // No ACL can name the empty topic, so it stands for all those that have none of their own.
        if self.may(Operation::Write, Resource::Topic("")) || writes() {
            return Ok(());
        }
        self.check(Operation::IdempotentWrite, Resource::Cluster).map_err(|_| {
            let message = format!("user {} lacks write on any topic", excerpt(&self.user));
            Error::Denied { resource_type: Resource::Cluster.kind(), message: message.into() }
        })
    }

    /// Kafka's bit set of the operations that are allowed.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        let allowed = resource.operations().iter().filter(|operation| self.may(**operation, resource));
        allowed.map(|&operation| 1 << i32::from(operation)).sum()
    }

    /// Whether every check passes: ACLs are not enforced, or it is a super user.
    pub fn is_unrestricted(&self) -> bool {
        !self.guard.enforces_acls || self.guard.secrets.read().super_users.contains_key(&*self.user)
    }

    /// Changes whenever the outcome of a check may have. `None` while every check passes.
    pub fn standing(&self) -> Option<u64> {
        (!self.is_unrestricted())
            .then(|| self.guard.broker.get().map_or(0, |broker| broker.access().acls.changed()))
    }

    fn who(&self) -> Who<'_> {
        Who { user: &self.user, host: self.address.ip() }
    }
}
