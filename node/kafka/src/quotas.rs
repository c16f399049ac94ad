//! DescribeClientQuotas and AlterClientQuotas.

use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request as change,
    alter_client_quotas_response as changed, describe_client_quotas_response as described,
};
use loglane_broker::Error;
use loglane_state::access::{DEFAULT, Entity, Operation, Quota, QuotaChange, Rate, Resource};
use loglane_state::config::excerpt;
use loglane_state::metadata::RefusalKind;

use crate::context::Context;
use crate::error::{Code, code, message, refuse};
use crate::screening::{merge, split};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
/// Kafka has quotas of connections for these. Tools ask for them, and find none here.
const IP: &str = "ip";

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// About what a quota takes while an answer is made.
const QUOTA_BYTES: usize = 512;

pub(crate) async fn describe(
    cx: Context<'_>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    if let Err(error) = cx.caller.check(Operation::DescribeConfigs, Resource::Cluster) {
        return response.with_error_code(code(&error)).with_error_message(message(&error)).with_entries(None);
    }
    let filter = match filter(&request) {
        Ok(filter) => filter,
        Err((code, why)) => {
            return response
                .with_error_code(code.code())
                .with_error_message(Some(why.into()))
                .with_entries(None);
        }
    };
    let matches = |quota: &&Quota| {
        let has = |(kind, name): &(&str, Option<&str>)| {
            parts(&quota.entity).any(|part| part.0 == *kind && name.is_none_or(|name| part.1 == name))
        };
        filter.iter().all(has) && (!request.strict || parts(&quota.entity).count() == filter.len())
    };
    cx.broker.caught_up().await;
    let count = cx.broker.access().quotas.iter().filter(matches).count();
    let _room = cx.room_if_large(QUOTA_BYTES * count).await;
    let entries = cx.broker.access().quotas.iter().filter(matches).map(entry).collect();
    response.with_error_message(None).with_entries(Some(entries))
}

/// The types that an entity must have, each with the name that it must have there, if any.
type Filter<'a> = Vec<(&'a str, Option<&'a str>)>;

fn filter(request: &DescribeClientQuotasRequest) -> Result<Filter<'_>, (Code, &'static str)> {
    let mut filter = Filter::new();
    for component in &request.components {
        let kind = component.entity_type.as_str();
        if ![USER, CLIENT_ID, IP].contains(&kind) {
            return Err((Code::UnsupportedVersion, "an entity's type is user or client-id"));
        }
        if filter.iter().any(|(earlier, _)| *earlier == kind) {
            return Err((Code::InvalidRequest, "the filter has an entity type twice"));
        }
        let name = match (component.match_type, component._match.as_deref()) {
            (MATCH_EXACT, Some(name)) if !name.is_empty() => Some(name),
            (MATCH_DEFAULT, None) => Some(DEFAULT),
            (MATCH_ANY, None) => None,
            _ => {
                return Err((Code::InvalidRequest, "an exact match needs a name, and no other may have one"));
            }
        };
        filter.push((kind, name));
    }
    Ok(filter)
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, &str)> {
    let names = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)];
    names.into_iter().filter_map(|(kind, name)| Some((kind, name.as_deref()?)))
}

fn entry(quota: &Quota) -> described::EntryData {
    let entity = parts(&quota.entity).map(|(kind, name)| {
        described::EntityData::default()
            .with_entity_type(kind.into())
            .with_entity_name((name != DEFAULT).then(|| name.to_owned().into()))
    });
    let values = quota
        .rates()
        .map(|(name, rate)| described::ValueData::default().with_key(name.into()).with_value(rate as f64));
    described::EntryData::default().with_entity(entity.collect()).with_values(values.collect())
}

pub(crate) async fn alter(cx: Context<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let allowed = cx.caller.check(Operation::AlterConfigs, Resource::Cluster);
    let (valid, checks) =
        split(request.entries.iter().map(|entry| allowed.clone().and_then(|()| quota_change(entry))));
    let outcomes = cx.broker.alter_quotas(valid, request.validate_only).await;
    let entries = request.entries.into_iter().zip(merge(checks, outcomes)).map(|(entry, outcome)| {
        let entity = entry.entity.into_iter().map(|part| {
            changed::EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        });
        let error = outcome.err();
        changed::EntryData::default()
            .with_error_code(error.as_ref().map_or(0, code))
            .with_error_message(error.as_ref().and_then(message))
            .with_entity(entity.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn quota_change(entry: &change::EntryData) -> Result<QuotaChange, Error> {
    let mut entity = Entity::default();
    for part in &entry.entity {
        let invalid = |why: &str| {
            refuse(RefusalKind::InvalidRequest, &format!("entity type {} {why}", excerpt(&part.entity_type)))
        };
        let place = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err(invalid("has no quotas; use user or client-id")),
        };
        let name = match part.entity_name.as_deref() {
            Some("") => return Err(invalid("has an empty name")),
            name => name.unwrap_or(DEFAULT),
        };
        if place.replace(name.into()).is_some() {
            return Err(invalid("is named twice"));
        }
    }
    let rates =
        entry.ops.iter().map(|op| Rate { name: op.key.to_string(), value: (!op.remove).then_some(op.value) });
    Ok(QuotaChange { entity, rates: rates.collect() })
}
