//! DescribeTransactions and ListTransactions.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState as Described};
use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse, ProducerId, TransactionalId,
};
use loglane_state::access::Operation::Describe;
use loglane_state::access::Resource;
use loglane_transactions::{Filter, Listing, Transaction};

use crate::context::Context;
use crate::error::code;
use crate::wire::topic_name;

pub(crate) async fn describe(
    cx: Context<'_>,
    mut request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    // Each id is answered once: a few bytes that ask again could otherwise cost a megabyte.
    let mut seen = HashSet::new();
    request.transactional_ids.retain(|id| seen.insert(id.clone()));
    let mut states = Vec::with_capacity(seen.len());
    for id in request.transactional_ids {
        let transaction = async {
            cx.caller.check(Describe, Resource::TransactionalId(&id))?;
            cx.broker.describe_transaction(&id).await
        };
        let state = match transaction.await {
            Ok(transaction) => described(&cx, &transaction),
            Err(error) => Described::default().with_error_code(code(&error)),
        };
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

fn described(cx: &Context<'_>, transaction: &Transaction) -> Described {
    let visible =
        transaction.partitions.by_topic().filter(|(name, _)| cx.caller.may(Describe, Resource::Topic(name)));
    let topics = visible.map(|(name, indexes)| {
        let indexes = indexes.iter().map(|index| index.cast_signed());
        TopicData::default().with_topic(topic_name(name)).with_partitions(indexes.collect())
    });
    Described::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(transaction.started_at_ms)
        .with_producer_id(ProducerId(transaction.producer.id.0))
        .with_producer_epoch(transaction.producer.epoch.0)
        .with_topics(topics.collect())
}

pub(crate) async fn list(cx: Context<'_>, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let mut filter = Filter::default();
    filter.producers.extend(request.producer_id_filters.iter().map(|id| loglane_records::ProducerId(id.0)));
    filter.older_than = u64::try_from(request.duration_filter).ok().map(Duration::from_millis);
    let unknown = request.state_filters.into_iter().filter(|name| !filter.allow_state(name)).collect();
    let listings = async {
        if let Some(pattern) = request.transactional_id_pattern.filter(|it| !it.is_empty()) {
            filter.set_pattern(&pattern)?;
        }
        cx.broker.list_transactions(&filter).await
    };
    let is_visible = |listing: &Listing| cx.caller.may(Describe, Resource::TransactionalId(&listing.id));
    match listings.await {
        Ok(listings) => ListTransactionsResponse::default()
            .with_unknown_state_filters(unknown)
            .with_transaction_states(listings.into_iter().filter(is_visible).map(listed).collect()),
        Err(error) => ListTransactionsResponse::default().with_error_code(code(&error)),
    }
}

fn listed(Listing { id, producer, state }: Listing) -> Listed {
    Listed::default()
        .with_transactional_id(TransactionalId(id.to_string().into()))
        .with_producer_id(ProducerId(producer.0))
        .with_transaction_state(state.name().into())
}
