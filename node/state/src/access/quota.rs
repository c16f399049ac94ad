//! Byte rates for users and client ids, with Kafka's order of precedence.

use std::collections::BTreeMap;

use prost::Message;

use super::MAX_NAME_BYTES;
use crate::config::excerpt;
use crate::metadata::Refusal;
use crate::metadata::RefusalKind::{InvalidRequest, OverLimit};

/// In place of a name: each user, or each client id, that has no quota under its own.
pub const DEFAULT: &str = "";
const MAX_QUOTAS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Produce,
    Fetch,
}

/// Whom a quota is for: a user, a client id, or one user's client id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct Entity {
    #[prost(string, optional, tag = "1")]
    pub user: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub client_id: Option<String>,
}

/// An entity's bytes a second, on each node.
#[derive(Clone, PartialEq, Message)]
pub struct Quota {
    #[prost(message, required, tag = "1")]
    pub entity: Entity,
    #[prost(uint64, optional, tag = "2")]
    produce: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    fetch: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct QuotaChange {
    #[prost(message, required, tag = "1")]
    pub entity: Entity,
    #[prost(message, repeated, tag = "2")]
    pub rates: Vec<Rate>,
}

/// A rate by Kafka's name. Without a value it is removed.
#[derive(Clone, PartialEq, Message)]
pub struct Rate {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(double, optional, tag = "2")]
    pub value: Option<f64>,
}

/// The rate that holds for a client, which all clients with this `user` and `client_id` share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit<'a> {
    pub bytes_per_second: u64,
    pub user: Option<&'a str>,
    pub client_id: Option<&'a str>,
}

/// Each with the metadata version that last changed it.
#[derive(Clone, Debug, Default)]
pub struct Quotas(BTreeMap<Entity, (u64, Quota)>);

impl Flow {
    const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

impl Quota {
    /// The rates that are set, by Kafka's names.
    pub fn rates(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Flow::ALL.into_iter().filter_map(|flow| Some((flow.name(), self.rate(flow)?)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rates().next().is_none()
    }

    fn rate(&self, flow: Flow) -> Option<u64> {
        match flow {
            Flow::Produce => self.produce,
            Flow::Fetch => self.fetch,
        }
    }
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Quota> {
        self.0.values().map(|(_, quota)| quota)
    }

    /// The most specific quota that has a rate for `flow`. The user counts before the client id.
    pub fn limit<'a>(&self, flow: Flow, user: &'a str, client_id: &'a str) -> Option<Limit<'a>> {
        let choices = |name| [Some(name), Some(DEFAULT), None];
        let mut levels = choices(user).into_iter().flat_map(|user| choices(client_id).map(|id| (user, id)));
        levels.find_map(|(by_user, by_id)| {
            let entity = Entity { user: by_user.map(Into::into), client_id: by_id.map(Into::into) };
            let bytes_per_second = self.0.get(&entity)?.1.rate(flow)?;
            Some(Limit {
                bytes_per_second,
                user: by_user.and(Some(user)),
                client_id: by_id.and(Some(client_id)),
            })
        })
    }

    /// The entity's quota after `change`, unless that leaves it as it is.
    pub(crate) fn plan(&self, change: &QuotaChange) -> Result<Option<Quota>, Refusal> {
        let QuotaChange { entity, rates } = change;
        let names = [&entity.user, &entity.client_id].into_iter().flatten();
        let longest = names.map(String::len).max();
        if longest.ok_or_else(|| InvalidRequest.because("a quota needs a user or a client id"))?
            > MAX_NAME_BYTES
        {
            return Err(InvalidRequest.because(format!("a name has at most {MAX_NAME_BYTES} bytes")));
        }
        let known = self.0.get(entity).map(|(_, quota)| quota.clone());
        let before = known.unwrap_or_else(|| Quota { entity: entity.clone(), ..Quota::default() });
        let mut after = before.clone();
        for (at, Rate { name, value }) in rates.iter().enumerate() {
            let invalid = |why: &str| InvalidRequest.because(format!("quota {} {why}", excerpt(name)));
            let rate = match Flow::ALL.into_iter().find(|flow| flow.name() == name) {
                _ if rates[..at].iter().any(|earlier| earlier.name == *name) => {
                    return Err(invalid("is named twice"));
                }
                Some(Flow::Produce) => &mut after.produce,
                Some(Flow::Fetch) => &mut after.fetch,
                None => {
                    return Err(invalid("is not supported; use producer_byte_rate or consumer_byte_rate"));
                }
            };
            if value.is_some_and(|value| !(1.0..=i64::MAX as f64).contains(&value) || value.fract() != 0.0) {
                return Err(invalid("must be a whole number above 0"));
            }
            *rate = value.map(|value| value as u64);
        }
        if before.is_empty() && !after.is_empty() && self.0.len() >= MAX_QUOTAS {
            return Err(OverLimit.because(format!("a cluster has at most {MAX_QUOTAS} quotas")));
        }
        Ok((after != before).then_some(after))
    }

    /// Gives the version of the quota that it replaces.
    pub(crate) fn put(&mut self, version: u64, quota: Quota) -> Option<u64> {
        let old = match quota.is_empty() {
            true => self.0.remove(&quota.entity),
            false => self.0.insert(quota.entity.clone(), (version, quota)),
        };
        old.map(|(version, _)| version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(user: Option<&str>, client_id: Option<&str>, rates: &[(&str, Option<f64>)]) -> QuotaChange {
        QuotaChange {
            entity: Entity { user: user.map(Into::into), client_id: client_id.map(Into::into) },
            rates: rates.iter().map(|&(name, value)| Rate { name: name.into(), value }).collect(),
        }
    }

    #[test]
    fn each_of_kafkas_eight_levels_overrides_those_below_it() {
        let (user, id, default) = (Some("ann"), Some("app"), Some(DEFAULT));
        let rising = [
            (None, default),
            (None, id),
            (default, None),
            (default, default),
            (default, id),
            (user, None),
            (user, default),
            (user, id),
        ];
        let mut quotas = Quotas::default();
        for (rate, (by_user, by_id)) in (1..).zip(rising) {
            let change = change(by_user, by_id, &[("producer_byte_rate", Some(rate as f64))]);
            quotas.put(rate, quotas.plan(&change).unwrap().unwrap());
            let limit = Limit { bytes_per_second: rate, user: by_user.and(user), client_id: by_id.and(id) };
            assert_eq!(quotas.limit(Flow::Produce, "ann", "app"), Some(limit));
        }
        assert_eq!(quotas.limit(Flow::Produce, "bob", "other").unwrap().bytes_per_second, 4);
        assert_eq!(quotas.limit(Flow::Fetch, "ann", "app"), None);
    }

    #[test]
    fn a_rate_that_cannot_be_kept_is_refused() {
        let refused = |rates: &[_]| Quotas::default().plan(&change(Some("ann"), None, rates)).is_err();
        for value in [0.0, -1.0, 1.5, f64::NAN, f64::INFINITY] {
            assert!(refused(&[("consumer_byte_rate", Some(value))]), "{value}");
        }
        assert!(refused(&[("request_percentage", Some(10.0))]));
        assert!(refused(&[("consumer_byte_rate", Some(1.0)), ("consumer_byte_rate", None)]));
        assert!(Quotas::default().plan(&change(None, None, &[])).is_err());
        assert!(!refused(&[("consumer_byte_rate", None)]));
    }
}
